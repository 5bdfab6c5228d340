//! `orch create`

use std::path::PathBuf;

use clap::Args;

use crate::cli::{Invocation, Status};
use crate::diagnostic::{Diagnostic, Result};
use crate::fetch::cannot;
use crate::report::Verbosity;

const STATE: &str = "\
environments:
  default:
    values:
      - environments/default.yaml
---
releases:
  - name: hello
    namespace: hello
    chart: ./charts/hello
    values:
      - values/hello.yaml.gotmpl
";

const POLICIES: &str = "\
policies:
  # A change that would delete a volume claim, a Namespace or a CRD needs --allow delete-data.
  - protect: true
";

const CONFIG_MAP: &str = "\
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}
data:
  greeting: {{ .Values.greeting | quote }}
";

const FILES: [(&str, &str); 6] = [
    ("orch.yaml", POLICIES),
    ("helmfile.yaml", STATE),
    ("environments/default.yaml", "# State values. Templates see them as .Values; charts do not.\naudience: world\n"),
    ("values/hello.yaml.gotmpl", "greeting: Hello, {{ .Values.audience }}\n"),
    ("charts/hello/Chart.yaml", "apiVersion: v2\nname: hello\nversion: 0.1.0\n"),
    ("charts/hello/templates/configmap.yaml", CONFIG_MAP),
];

#[derive(Args)]
pub struct Create {
    /// A new folder for the project [default: this folder]
    name: Option<PathBuf>,
    /// The folder for the project, in place of NAME
    #[arg(short, long, value_name = "FOLDER")]
    output_dir: Option<PathBuf>,
    /// Overwrite files that exist
    #[arg(long)]
    force: bool,
}

impl Create {
    pub fn run(self, invocation: &Invocation) -> Result<Status> {
        let folder = self.output_dir.or(self.name).unwrap_or_default();
        let files = FILES.map(|(name, text)| (folder.join(name), text));
        if let Some((path, _)) =
            files.iter().find(|(path, _)| !self.force && invocation.surroundings.folder.join(path).exists())
        {
            return Err(Diagnostic::new(format!("{} exists already", path.display()))
                .hint("choose another folder, or add --force"));
        }
        for (name, text) in files {
            let path = invocation.surroundings.folder.join(&name);
            let written =
                path.parent().map_or(Ok(()), std::fs::create_dir_all).and_then(|()| std::fs::write(&path, text));
            written.map_err(cannot("write", &name))?;
            invocation.console.log(&invocation.about_all(), Verbosity::Info, &format!("created {}\n", name.display()));
        }
        invocation.console.log(
            &invocation.about_all(),
            Verbosity::Info,
            "\nThere, `orch template` renders the project and `orch apply` deploys it.\n",
        );
        Ok(Status::Done)
    }
}
