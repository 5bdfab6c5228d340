//! Lays a diagnostic out with a snippet of its source.

use std::fmt::Write;

use super::{Diagnostic, mask};

/// Characters shown on each side of the cause, so that a one-line JSON file stays readable.
const WINDOW: usize = 100;

impl Diagnostic {
    /// Everything but the leading `error:` or `warning:`.
    pub fn render(&self) -> String {
        let mut out = format!("{}\n", self.0.message);
        let gutter = " ".repeat(self.0.origin.line().to_string().len());
        self.render_place(&gutter, &mut out);
        for line in self.0.notes.iter().flat_map(|note| note.lines()) {
            let _ = writeln!(out, "{gutter}   {line}");
        }
        if let Some(hint) = &self.0.hint {
            let _ = writeln!(out, "{gutter} = {}", hint.replace('\n', &format!("\n{gutter}   ")));
        }
        out
    }

    fn render_place(&self, gutter: &str, out: &mut String) {
        let origin = &self.0.origin;
        let Some(source) = origin.source() else { return };
        if source.text.is_empty() || source.confidential {
            let _ = writeln!(out, "{gutter} ┌─ {origin}");
            return;
        }
        let (before, after) = origin.split();
        let before = before.rsplit('\n').next().unwrap_or_default();
        let after = after.lines().next().unwrap_or_default();
        let _ = writeln!(out, "{gutter} ┌─ {origin}:{}", origin.column());
        let line = format!("{before}{after}");
        // Cutting a line could split a secret so that it is no longer recognised.
        if !self.0.has_snippet || mask::apply(&line) != line {
            return;
        }
        let before = &before[before.floor_char_boundary(before.len().saturating_sub(WINDOW))..];
        let after = &after[..after.floor_char_boundary(WINDOW)];
        let word = after.chars().take_while(|c| c.is_alphanumeric() || "_-./$".contains(*c)).count().max(1);
        let shown = format!("{before}{after}").replace('\t', "→").replace(char::is_control, "�");
        let _ = writeln!(out, "{} │ {shown}", origin.line());
        let _ = writeln!(out, "{gutter} │ {}{}", " ".repeat(before.chars().count()), "^".repeat(word));
    }
}

#[cfg(test)]
mod tests {
    use crate::diagnostic::{Diagnostic, Origin, Source};

    #[test]
    fn an_error_shows_its_line_and_underlines_the_word() {
        let source = Source::new("web.yaml", "releases:\n  - namepsace: web\n");
        let error = Diagnostic::new("unknown key").at(&Origin::new(&source, 14)).suggest("namepsace", ["namespace"]);
        let want = "unknown key\n  ┌─ web.yaml:2:5\n2 │   - namepsace: web\n  │     ^^^^^^^^^\n  = did you mean `namespace`?\n";
        assert_eq!(error.render(), want);
    }

    #[test]
    fn a_snippet_sends_no_control_character_to_the_terminal() {
        let error = Diagnostic::new("bad").at(&Origin::new(&Source::new("a.yaml", "a\u{1b}[2J"), 0));
        assert!(error.render().contains("1 │ a�[2J\n"), "{}", error.render());
    }

    #[test]
    fn decrypted_text_is_never_quoted() {
        let error = Diagnostic::new("bad").at(&Origin::new(&Source::confidential("s.yaml", "key: [hunter2"), 5));
        assert_eq!(error.render(), "bad\n  ┌─ s.yaml:1\n");
    }
}
