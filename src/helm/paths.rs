//! Finds the files that helm's arguments name, and points the arguments at others.

use super::{Set, Settings, Values, arguments};
use crate::chart::set::{self, Assignment};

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

/// An argument that cannot be read is left to helm.
fn in_set_file(argument: &str, redirect: Redirect) -> String {
    let Ok(assignments) = set::parse(argument) else { return argument.to_owned() };
    let mut path = |written: &str| {
        let other = if written.is_empty() { None } else { redirect(&set::unescape(written)) };
        other.map_or_else(|| written.to_owned(), |path| path.replace('\\', "\\\\").replace(',', "\\,"))
    };
    let mut rewritten = Vec::new();
    for Assignment { name, items, is_list, .. } in assignments {
        let paths = items.into_iter().map(&mut path).collect::<Vec<_>>().join(",");
        rewritten.push(if is_list { format!("{name}={{{paths}}}") } else { format!("{name}={paths}") });
    }
    rewritten.join(",")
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
