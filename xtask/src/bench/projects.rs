//! The projects that the benchmark runs.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};
use serde_json::{Map, json};

use crate::files;
use crate::programs::HELM4;

const TEAM_FILE: &str = r#"bases: [../environments.yaml]
---
helmDefaults:
  kubeContext: "@context"
templates:
  standard:
    chart: ../chart
    values: [../release.yaml.gotmpl]
releases:
{{- range $name, $service := .Values.services }}
{{- if eq $service.team "@team" }}
  - name: {{ $name }}
    namespace: @team
    inherit: [{template: standard}]
{{- end }}
{{- end }}
"#;

const RELEASE_VALUES: &str = r#"{{- $service := index .Values.services .Release.Name }}
image:
  tag: {{ eq (env "BUMP") .Release.Name | ternary "2.0.0" $service.tag | quote }}
resources: {{ index .Values.sizes $service.size | toJson }}
podLabels: {{ toYaml $service.labels | nindent 2 }}
podAnnotations:
  settings: {{ toYaml $service | sha256sum | quote }}
"#;

/// One file for each team, all sharing one values file and the chart of `helm create`. The variable BUMP
/// names a release that gets another image. With `contexts`, the teams are spread over those.
pub fn teams(folder: &Path, releases: usize, teams: usize, contexts: &[&str]) -> Result<()> {
    let service = |number: usize| {
        let labels: Map<_, _> = (0..12).map(|key| (format!("label{key}"), format!("v{number}-{key}").into())).collect();
        let team = format!("team{}", number % teams);
        (
            format!("{team}-app{number}"),
            json!({"team": team, "tag": format!("1.{number}.0"), "size": "small", "labels": labels}),
        )
    };
    let services: Map<_, _> = (0..releases).map(service).collect();
    let values = json!({"services": services, "sizes": {"small": {"limits": {"cpu": "100m"}}}});
    files::write(&folder.join("values.yaml"), format!("{values:#}"))?;
    files::write(
        &folder.join("environments.yaml"),
        format!("environments: {}", json!({"default": {"values": [folder.join("values.yaml")]}})),
    )?;
    files::write(&folder.join("release.yaml.gotmpl"), RELEASE_VALUES)?;
    files::write(&folder.join("helmfile.yaml"), "helmfiles: [teams/*.yaml.gotmpl]")?;
    for team in 0..teams {
        let context = contexts.iter().cycle().nth(team).unwrap_or(&"");
        let text = TEAM_FILE.replace("@team", &format!("team{team}")).replace("@context", context);
        files::write(&folder.join(format!("teams/{team:02}.yaml.gotmpl")), text)?;
    }
    let created = Command::new(HELM4.program("helm")?).arg("create").arg(folder.join("chart")).output()?;
    ensure!(created.status.success(), "helm create failed: {}", String::from_utf8_lossy(&created.stderr));
    Ok(())
}

/// Four chains of four releases. In each, one release takes 8 s, and at another depth.
pub fn uneven_graph(folder: &Path) -> Result<()> {
    let release = |(chain, depth): (u8, u8)| {
        let slow = (chain == depth).then(|| json!({"events": ["postsync"], "command": "sleep", "args": ["8"]}));
        let need = depth.checked_sub(1).map(|above| format!("chain{chain}-{above}"));
        let name = format!("chain{chain}-{depth}");
        json!({"name": name, "namespace": "graph", "chart": "./chart", "needs": need.as_slice(), "hooks": slow.as_slice()})
    };
    let releases: Vec<_> = (0..16).map(|index| release((index / 4, index % 4))).collect();
    files::write(&folder.join("graph.yaml"), format!("releases: {}", json!(releases)))
}

/// `helmfile apply` needs helm-diff, which conda-forge lacks. Returns the folder for `HELM_PLUGINS`.
pub fn diff_plugin(folder: &Path) -> Result<PathBuf> {
    let script = folder.join("diff/diff.sh");
    files::write(&script, include_str!("diff.sh"))?;
    fs::set_permissions(&script, PermissionsExt::from_mode(0o755))?;
    let plugin = json!({"name": "diff", "version": "3.15.0", "platformCommand": [{"command": script}]});
    files::write(&folder.join("diff/plugin.yaml"), plugin)?;
    Ok(folder.to_owned())
}
