//! Plays some stories with the real program, Helm 3 and a real API server, which must end as the model does.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::{Command, Output};
use std::sync::Mutex;

use serde_json::{Value as Json, json};
use tempfile::TempDir;

use super::cluster::Cluster;
use super::run::{self, End};
use super::story::{Declared, RELEASES, Run, Scene, Story};

const STORIES: usize = 4;

/// Each object with its owner and its data, and each release with the status of its revisions.
type State = BTreeMap<String, Json>;

struct Stage {
    folder: TempDir,
    namespace: String,
}

fn variable(name: &str) -> String {
    std::env::var(name).expect("run the tests with `cargo xtask test`")
}

impl Stage {
    fn new(seed: u64) -> Self {
        let stage = Self { folder: TempDir::new().unwrap(), namespace: format!("model-{seed}") };
        stage.write("chart/Chart.yaml", &json!({"apiVersion": "v2", "name": "chart", "version": "1.0.0"}).to_string());
        stage.write("chart/templates/all.yaml", "{{ range .Values.objects }}\n---\n{{ toJson . }}\n{{ end }}");
        assert!(stage.kubectl(&format!("create namespace {}", stage.namespace)).status.success());
        stage
    }

    fn write(&self, name: &str, text: &str) {
        let path = self.folder.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, text).unwrap();
    }

    fn run(&self, program: PathBuf, arguments: &str) -> Output {
        let mut command = Command::new(program);
        command.args(arguments.split_whitespace()).current_dir(&self.folder).env("HOME", self.folder.path());
        command.env("KUBECONFIG", variable("ORCH_TEST_KUBECONFIG")).output().unwrap()
    }

    fn kubectl(&self, arguments: &str) -> Output {
        self.run("kubectl".into(), &format!("--namespace {} {arguments}", self.namespace))
    }

    /// One release at a time, as in the model.
    fn apply(&self, run: &Run) -> Output {
        let declare = |(place, release): (usize, &Declared)| {
            json!({
                "name": release.name, "namespace": self.namespace, "chart": "./chart", "installed": release.is_installed,
                "needs": Vec::from_iter((run.has_need && place == 1).then_some(RELEASES[0])),
                "atomic": release.is_atomic, "wait": true, "timeout": 5,
                "values": [{"objects": Vec::from_iter(release.things.iter().map(|thing| thing.object().body))}],
            })
        };
        self.write(
            "helmfile.yaml",
            &format!("releases: {}", Json::from_iter(run.releases.iter().enumerate().map(declare))),
        );
        self.write("orch.yaml", &json!({"policies": [{"allow": run.allow, "protect": run.protects}]}).to_string());

        let orch = std::env::current_exe().unwrap().parent().unwrap().with_file_name("orch");
        self.run(orch, &format!("--helm-binary {} apply --concurrency 1", variable("ORCH_TEST_HELM3")))
    }

    fn state(&self) -> State {
        let listed = self.kubectl("get configmaps,persistentvolumeclaims,deployments,secrets --output json").stdout;
        let mut state = State::new();
        for item in serde_json::from_slice::<Json>(&listed).unwrap()["items"].as_array().unwrap() {
            let (metadata, name) = (&item["metadata"], item["metadata"]["name"].as_str().unwrap());
            if metadata["labels"]["owner"] == "helm" {
                state.insert(name.replace("sh.helm.release.v1.", ""), metadata["labels"]["status"].clone());
            } else if item["kind"] != "Secret" && name != "kube-root-ca.crt" && metadata["deletionTimestamp"].is_null()
            {
                state.insert(
                    name.to_owned(),
                    json!([metadata["annotations"]["meta.helm.sh/release-name"], item["data"]]),
                );
            }
        }
        state
    }
}

fn state_of(cluster: &Cluster) -> State {
    let objects =
        cluster.objects.iter().map(|(id, live)| (id.name.clone(), json!([live.release(), live.body["data"]])));
    let revisions = |name| {
        cluster
            .history(name)
            .0
            .into_iter()
            .map(move |one| (format!("{name}.v{}", one.number), json!(one.status.to_string())))
    };
    objects.chain(RELEASES.into_iter().flat_map(revisions)).collect()
}

/// The model's state after each scene, with whether a run succeeded. Nothing for a story that teaches little, or that
/// depends on a kill or on timing.
fn foresee(story: &Story) -> Option<Vec<(bool, State)>> {
    let cluster = Mutex::new(Cluster::default());
    let (mut foreseen, mut repairs) = (Vec::new(), 0);
    for scene in &story.scenes {
        let succeeds = match scene {
            Scene::Run(run) if run.killed_at.is_some() || run.is_reversed || !run.has_need => return None,
            Scene::Meddling { .. } => return None,
            Scene::Run(run) => {
                let report = run::apply(&cluster, run);
                repairs += report.executed.iter().map(|(_, done)| done.repairs.len()).sum::<usize>();
                report.end == End::Succeeded
            }
            Scene::ByHand(thing) => {
                cluster.lock().unwrap().create_by_hand(thing);
                true
            }
        };
        foreseen.push((succeeds, state_of(&cluster.lock().unwrap())));
    }
    // No controller here binds a claim, or lets one go.
    let has_claims = foreseen.iter().any(|(_, state)| state.contains_key("claim"));
    (repairs >= 2 && !has_claims).then_some(foreseen)
}

#[test]
fn a_real_cluster_ends_as_the_model_does() {
    let stories = (0..).filter_map(|seed| {
        Some((seed, Story::of(seed))).and_then(|(seed, story)| Some((seed, foresee(&story)?, story)))
    });
    for (seed, foreseen, story) in stories.take(STORIES) {
        let stage = Stage::new(seed);
        for (scene, want) in story.scenes.iter().zip(foreseen) {
            let (succeeds, printed) = match scene {
                Scene::ByHand(thing) => {
                    stage.write("by-hand.json", &thing.object().text);
                    (true, stage.kubectl("create --filename by-hand.json").stderr)
                }
                Scene::Meddling { .. } => unreachable!("no such story is chosen"),
                Scene::Run(run) => {
                    let output = stage.apply(run);
                    (output.status.success(), [output.stdout, output.stderr].concat())
                }
            };
            assert_eq!((succeeds, stage.state()), want, "seed {seed}\n{story}\n{}", String::from_utf8_lossy(&printed));
        }
    }
}
