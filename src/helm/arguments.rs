//! Understands the arguments that users pass straight to helm, as far as they change what orch must do.

use super::Verb;

/// One flag with its value, and the words that spelled it.
#[derive(Debug, PartialEq)]
pub struct Argument {
    pub flag: String,
    pub value: String,
    pub words: Vec<String>,
}

const VALUES: [&str; 6] = ["--values", "--set", "--set-string", "--set-file", "--set-json", "--set-literal"];
const RENDERING: [&str; 5] = [
    "--post-renderer",
    "--post-renderer-args",
    "--enable-dns",
    "--skip-schema-validation",
    "--disable-openapi-validation",
];
const WAITING: [&str; 4] = ["--wait", "--timeout", "--no-hooks", "--dry-run"];
const UPGRADING: [&str; 21] = [
    "--install",
    "--atomic",
    "--rollback-on-failure",
    "--cleanup-on-fail",
    "--create-namespace",
    "--description",
    "--force",
    "--force-conflicts",
    "--force-replace",
    "--hide-notes",
    "--history-max",
    "--labels",
    "--recreate-pods",
    "--reset-values",
    "--reuse-values",
    "--reset-then-reuse-values",
    "--server-side",
    "--skip-crds",
    "--take-ownership",
    "--wait-for-jobs",
    "--render-subchart-notes",
];
/// Those of them that `helm install` lacks.
const ONLY_UPGRADING: [&str; 7] = [
    "--install",
    "--cleanup-on-fail",
    "--history-max",
    "--recreate-pods",
    "--reset-values",
    "--reuse-values",
    "--reset-then-reuse-values",
];

pub fn parse(words: &[String]) -> Vec<Argument> {
    let (mut parsed, mut words) = (Vec::new(), words.iter().peekable());
    while let Some(word) = words.find(|word| word.starts_with('-')) {
        let (flag, attached) = match word.split_at_checked(2) {
            Some((short @ ("-f" | "-n" | "-l"), rest)) if !rest.is_empty() => {
                (short, Some(rest.strip_prefix('=').unwrap_or(rest)))
            }
            _ => word.split_once('=').map_or((word.as_str(), None), |(flag, value)| (flag, Some(value))),
        };
        let separate = words.next_if(|next| attached.is_none() && !next.starts_with('-'));
        let flag = match flag {
            "-f" => "--values",
            "-n" => "--namespace",
            "-i" => "--install",
            "-l" => "--labels",
            long => long,
        };
        parsed.push(Argument {
            flag: flag.to_owned(),
            value: attached.or(separate.map(String::as_str)).unwrap_or("true").to_owned(),
            words: [word].into_iter().chain(separate).cloned().collect(),
        });
    }
    parsed
}

impl Argument {
    pub fn shapes_the_manifest(&self) -> bool {
        let flag = self.flag.as_str();
        VALUES.contains(&flag) || RENDERING.contains(&flag) || flag.starts_with("--kube") || flag == "--namespace"
    }

    /// Whether an argument that is meant for every command goes to this one. Unknown ones always do.
    pub fn suits(&self, verb: Verb) -> bool {
        let flag = self.flag.as_str();
        match verb {
            Verb::Upgrade => true,
            Verb::Reinstall => !ONLY_UPGRADING.contains(&flag),
            _ if UPGRADING.contains(&flag) => false,
            Verb::Template => true,
            _ if WAITING.contains(&flag) => {
                matches!(verb, Verb::Uninstall | Verb::Rollback) || verb == Verb::Test && flag == "--timeout"
            }
            _ if VALUES.contains(&flag) => matches!(verb, Verb::Render | Verb::Lint | Verb::Unittest),
            _ => verb == Verb::Render || !RENDERING.contains(&flag),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flag_is_recognised_however_its_value_is_joined_to_it() {
        for spelling in ["-f a.yaml", "-fa.yaml", "-f=a.yaml", "--values a.yaml", "--values=a.yaml"] {
            let words: Vec<String> = spelling.split(' ').map(str::to_owned).collect();
            assert_eq!(parse(&words), [Argument { flag: "--values".into(), value: "a.yaml".into(), words }]);
        }
    }
}
