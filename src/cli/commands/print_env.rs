//! `orch print-env`

use clap::{Args, ValueEnum};
use serde_json::Value as Json;

use super::build::Secrecy;
use crate::cli::{Invocation, Status};
use crate::diagnostic::Result;
use crate::project::Workspace;
use crate::project::flags::Flags;
use crate::project::secret_content::SecretContent;
use crate::project::visit::{HookLevel, Visit};
use crate::state::StateFile;
use crate::value::Value;
use crate::yaml;

#[derive(Args)]
pub struct PrintEnv {
    /// How to print the values
    #[arg(long, value_name = "FORMAT", default_value = "yaml")]
    output: Format,
    #[command(flatten)]
    secrecy: Secrecy,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Yaml,
    Json,
}

impl PrintEnv {
    pub async fn run(self, invocation: &mut Invocation) -> Result<Status> {
        let services = invocation.start(Flags::default())?;
        let (mut files, mut content) = (Vec::new(), SecretContent::default());
        let collect = async |workspace: &Workspace, slots: &[usize]| {
            files.extend(slots.iter().filter_map(|slot| workspace.project.slots[*slot].file().cloned()));
            content = self.secrecy.learn(std::mem::take(&mut content), workspace, slots, &[]).await?;
            Ok(())
        };
        Visit { command: "print-env", needs: None, hooks: HookLevel::None }.files(&services, collect).await?;

        let documents = Vec::from_iter(files.iter().map(|file| document(file, &content)));
        invocation.console.data(
            &invocation.about_all(),
            &match self.output {
                Format::Yaml => documents.iter().map(yaml::emit).collect::<Vec<_>>().join("---\n"),
                Format::Json => format!("{:#}\n", documents.iter().map(Json::from).collect::<Json>()),
            },
        );
        Ok(Status::Done)
    }
}

fn document(file: &StateFile, content: &SecretContent) -> Value {
    content.find_in(std::slice::from_ref(&file.values));
    let context = Some(file.environment_context()).filter(|context| !context.is_empty());
    let fields = [
        ("filePath", Value::from(&*file.path.to_string_lossy())),
        ("name", Value::from(&*file.environment.name)),
        ("values", content.masked(&file.values, &file.secrets)),
    ];
    fields.into_iter().chain(context.map(|context| ("kubeContext", Value::from(context)))).collect()
}
