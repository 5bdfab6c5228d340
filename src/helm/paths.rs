//! Finds the files that helm's arguments name, and points the arguments at others.

use super::{Set, Settings, Values, arguments};
use crate::state::unescape;

/// Gives the path to use in place of one, or nothing to leave it.
type Redirect<'a> = &'a mut dyn FnMut(&str) -> Option<String>;

impl Values {
    pub fn redirect_files(&mut self, redirect: Redirect) {
        for set in &mut self.sets {
            if let Set::File(argument) = set {
                *argument = in_set_file(argument, redirect);
            }
        }
    }
}

impl Settings {
    /// Covers `--values` and `--set-file` among the user's own arguments.
    pub fn redirect_files(&mut self, redirect: Redirect) {
        for words in [&mut self.sync_args, &mut self.args] {
            let mut rewritten = Vec::new();
            for argument in arguments::parse(words) {
                let value = match argument.flag.as_str() {
                    "--values" => {
                        let paths =
                            argument.value.split(',').map(|path| redirect(path).unwrap_or_else(|| path.to_owned()));
                        paths.collect::<Vec<_>>().join(",")
                    }
                    "--set-file" => in_set_file(&argument.value, redirect),
                    _ => argument.value.clone(),
                };
                match value == argument.value {
                    true => rewritten.extend(argument.words),
                    false => rewritten.push(format!("{}={value}", argument.flag)),
                }
            }
            *words = rewritten;
        }
    }
}

/// `argument` is a comma list of `name=path` or `name={path,path}`, with backslash escapes.
fn in_set_file(argument: &str, redirect: Redirect) -> String {
    let mut result = String::new();
    let mut piece = String::new();
    let mut is_path = false;
    let mut is_list = false;
    let mut letters = argument.chars();
    loop {
        let letter = letters.next();
        match letter {
            Some('\\') => piece.extend(['\\'].into_iter().chain(letters.next())),
            Some('=') if !is_path => {
                result += &(std::mem::take(&mut piece) + "=");
                is_path = true;
            }
            Some('{') if is_path && piece.is_empty() && !is_list => {
                result.push('{');
                is_list = true;
            }
            Some(other) if other != ',' && !(other == '}' && is_list) => piece.push(other),
            _ => {
                let written = std::mem::take(&mut piece);
                let other = if is_path && !written.is_empty() { redirect(&unescape(&written)) } else { None };
                result += &other.map_or(written, |path| path.replace('\\', "\\\\").replace(',', "\\,"));
                let Some(end) = letter else { return result };
                result.push(end);
                is_path = is_list && end == ',';
                is_list = is_path;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_path_is_redirected_and_no_name() {
        let mut upper = |path: &str| Some(path.to_uppercase()).filter(|_| path != "missing");
        assert_eq!(in_set_file(r"a.b=x\,y,c={d,e},f=missing", &mut upper), r"a.b=X\,Y,c={D,E},f=missing");

        let args = ["-f", "a,b", "--wait", "--set-file", "k=v"].map(str::to_owned).to_vec();
        let mut settings = Settings { args, ..Settings::default() };
        settings.redirect_files(&mut upper);
        assert_eq!(settings.args, ["--values=A,B", "--wait", "--set-file=k=V"]);
    }
}
