//! Gathers what helm needs for one release: settings, chart and values. All of it blocks.

use std::cell::RefCell;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::declared::Declared;
use crate::diagnostic::{Diagnostic, Kind, Result, mask};
use crate::engine::{ChartFiles, Input, secret_values};
use crate::graph::Node;
use crate::helm::{self, Set};
use crate::plan::digest;
use crate::project::{Services, diff_options, settings};
use crate::source::{Chart, ChartRequest, Customization, Promised};
use crate::state::{self, Assignment, Commands, ManifestSlip, ReleaseValues, SetFlag, ValuesReader, World};
use crate::value::Value;

/// Where a chart is rendered.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reach {
    Offline,
    Cluster,
    /// The same, but a published chart is fetched only once it turns out to be needed.
    ClusterIfChanged,
}

#[derive(Clone)]
pub struct Captured {
    pub input: Input,
    /// The diff names objects, but shows no lines.
    pub names_only: bool,
    pub chart: Option<Arc<Chart>>,
    /// Stands for `chart` until that is fetched.
    pub promised: Option<Promised>,
    /// The sets and settings while they name the user's own files.
    as_written: (Vec<Set>, helm::Settings),
}

impl Captured {
    /// Whether helm would be given the same. A copy of a file is named after its content.
    pub fn equals(&self, other: &Self) -> bool {
        let digest = |input: &Input| input.chart.as_ref().map(|chart| (chart.digest.clone(), chart.archive.clone()));
        let layers = |input: &Input| input.values.layers.iter().map(|layer| layer.yaml.clone()).collect::<Vec<_>>();
        let (ours, theirs) = (&self.input, &other.input);
        (digest(ours), layers(ours), &ours.values.sets) == (digest(theirs), layers(theirs), &theirs.values.sets)
            && (&ours.settings, &ours.policy, &ours.helm_binary)
                == (&theirs.settings, &theirs.policy, &theirs.helm_binary)
            && match (&ours.destination, &theirs.destination) {
                (Some(ours), Some(theirs)) => ours.is_exactly(theirs),
                (ours, theirs) => ours == theirs,
            }
    }

    /// Points helm at copies of the files that it would read by path. One that cannot be read is left to helm.
    fn copy_files(&mut self, services: &Services) -> Result<()> {
        let input = &mut self.input;
        let folder = services.surroundings.folder.join(&input.folder);
        let mut failure = None;
        let mut copy = |path: &str| {
            let content = services.world.disk.read(&state::clean(&folder.join(path))).ok()?;
            let copy = services.engine.copies.file(&content.bytes).map_err(|error| failure = Some(error)).ok()?;
            Some(copy.to_string_lossy().into_owned())
        };

        input.values.sets.clone_from(&self.as_written.0);
        input.values.redirect_files(&mut copy);

        let mut names = Vec::new();
        let mut settings = self.as_written.1.clone();
        settings.redirect_files(&mut |path| {
            copy(path).inspect(|copy| names.extend(copy.rsplit('/').next().map(str::to_owned)))
        });
        input.argument_files = (!names.is_empty()).then(|| (self.as_written.1.clone(), digest(&names)));
        input.settings = if names.is_empty() { self.as_written.1.clone() } else { settings };
        failure.map_or(Ok(()), Err)
    }

    /// As it is after the release's `presync` hooks, which helmfile runs once the values are rendered and before
    /// helm reads anything by path.
    pub fn with_files_read_again(&self, services: &Services, node: &Node) -> Result<Self> {
        let mut captured = self.clone();
        // Under the Lease, a release keeps its login. Another may lead to another cluster.
        let destination = services.engine.destination(&self.input.access()).ok();
        if destination != self.input.destination {
            captured.input.destination = destination;
        }
        if self.input.chart.as_ref().is_some_and(|chart| chart.editable.is_some()) {
            captured.use_chart(
                services,
                services.world.sources.chart(&chart_request(services, node))?,
                Reach::Cluster,
            )?;
        }
        captured.copy_files(services)?;
        Ok(captured)
    }

    /// With the chart that was promised.
    pub fn fetched(&self, services: &Services, node: &Node) -> Result<Self> {
        let mut captured = self.clone();
        if let Some(promised) = &self.promised {
            let chart =
                services.world.sources.promised_chart(promised, &chart_request(services, node)).map_err(no_chart)?;
            captured.use_chart(services, chart, Reach::Cluster)?;
        }
        Ok(captured)
    }

    /// What [`without_chart`] gave, with a chart that is deployed as it is.
    pub fn with_chart(&self, services: &Services, node: &Node) -> Result<Self> {
        let mut captured = self.clone();
        captured.use_chart(services, services.world.sources.chart(&chart_request(services, node))?, Reach::Offline)?;
        Ok(captured)
    }

    /// Whether helm reads any of the user's files of values by path.
    pub fn has_files(&self) -> bool {
        self.input.settings.effective().reads_files
            || self.input.values.sets.iter().any(|set| matches!(set, Set::File(_)))
    }

    fn use_chart(&mut self, services: &Services, chart: Arc<Chart>, reach: Reach) -> Result<()> {
        let is_editable = !services.world.sources.is_private(&chart.path);
        self.input.chart = Some(ChartFiles {
            path: chart.path.clone(),
            name: chart.name.clone(),
            version: chart.version.clone(),
            digest: chart.digest.clone(),
            archive: chart.archive.clone(),
            files: chart.files()?,
            editable: (is_editable && reach != Reach::Offline).then(|| chart.clone()),
        });
        self.chart = Some(chart);
        self.promised = None;
        Ok(())
    }
}

impl From<Input> for Captured {
    fn from(input: Input) -> Self {
        Self { as_written: (Vec::new(), input.settings.clone()), input, names_only: false, chart: None, promised: None }
    }
}

/// An input without chart and values, which is enough for a release that exists.
pub fn address(services: &Services, node: &Node) -> Result<Captured> {
    if node.id.name.is_empty() {
        let error = Diagnostic::new(format!("the release of the chart `{}` has no name", node.release.spec.chart));
        return Err(error.at(node.origin()).at(&node.release.spec.chart.origin).hint("add `name:`"));
    }
    let mut settings = settings::helm_settings(services, node)?;
    settings.admit_arguments().map_err(|error| error.at(node.origin()))?;
    if let Some(flag) = settings.overruled_reuse() {
        let warning = Diagnostic::new(format!("`{flag}` among helm's arguments has no effect, as in helmfile"));
        services.warn(warning.hint("helm also gets --reset-values, which wins; set `reuseValues: true`"));
    }
    if let Some(word) = settings.stray_word() {
        let warning = Diagnostic::new(format!("`{word}` is left out of helm's arguments, as in helmfile"));
        services.warn(warning.hint("they are split at spaces, and a flag takes one word"));
    }
    let comparison = diff_options::for_release(services, node, &mut settings)?;
    let input = Input {
        id: node.id.clone(),
        helm_binary: helm_binary(services, &node.file).to_owned(),
        folder: node.file.place.working_folder.clone(),
        settings,
        policy: settings::policy(services, node),
        tracking: settings::tracking(services, node)?,
        diff: comparison.options,
        state_values: node.file.values.clone(),
        declared_at: node.origin().clone(),
        has_hooks: !node.release.spec.hooks.is_empty() || !node.file.spec.hooks.is_empty(),
        ..Input::default()
    };
    input.secrets.resolved().include(&node.file.secrets);
    services.engine.secrets.enter(&input.id, &input.secrets);
    Ok(Captured { names_only: comparison.names_only, ..input.into() })
}

/// A whole input, for a command that asks no cluster.
pub fn offline(services: &Services, node: &Node) -> Result<Captured> {
    prepare(services, node, Reach::Offline, Commands::Run, None)
}

/// The same but for its chart, which is neither fetched nor built.
pub fn without_chart(services: &Services, node: &Node) -> Result<Captured> {
    prepare(services, node, Reach::Offline, Commands::Run, Some(&Input::default().into()))
}

/// A whole input. With `kept`, the chart of that earlier input is used again.
pub fn prepare(
    services: &Services,
    node: &Node,
    reach: Reach,
    commands: Commands,
    kept: Option<&Captured>,
) -> Result<Captured> {
    let mut prepared = address(services, node)?;
    let chart_file = |name: &str| read_from_chart(services, node, name);
    let release = locked(services, node)?;
    let evaluator = services.evaluator.with(commands);
    let mut reader = ValuesReader::new(&evaluator, &node.file, &release, &chart_file);
    let values = reader.values(&value_flags(services, node))?;
    if let Some(kept) = kept {
        prepared.input.secrets = kept.input.secrets.clone();
        services.engine.secrets.enter(&node.id, &prepared.input.secrets);
    }
    prepared.input.secrets.resolved().include(&values.secrets);

    if let Some(kept) = kept {
        (prepared.input.chart, prepared.chart) = (kept.input.chart.clone(), kept.chart.clone());
        prepared.promised.clone_from(&kept.promised);
        prepared.input.manifest_slips.clone_from(&kept.input.manifest_slips);
        prepared.input.unpatched_chart.clone_from(&kept.input.unpatched_chart);
    } else if let Some(promised) = promise(services, node, reach) {
        let Promised { name, version, archive, .. } = promised.clone();
        prepared.input.chart = Some(ChartFiles { name, version, archive: Some(archive), ..ChartFiles::default() });
        prepared.promised = Some(promised);
    } else {
        let (chart, slips) =
            final_chart(services, node, &prepared.input, reach, &mut reader, &values).map_err(no_chart)?;
        slips.iter().for_each(|slip| services.warn(slip.warning()));
        prepared.input.manifest_slips = slips;
        if chart.rendered {
            let source = services.world.sources.chart(&chart_request(services, node))?;
            let (name, digest, files) = (source.name.clone(), source.digest.clone(), source.files()?);
            prepared.input.unpatched_chart = Some(ChartFiles { name, digest, files, ..ChartFiles::default() });
        }
        prepared.use_chart(services, chart, reach)?;
    }
    prepared.input.values = helm_values(&values);
    prepared.input.values.later_sets = Set::among(&prepared.input.settings);
    let rules = services.config.rules_for(&node.release);
    prepared.input.values.expected_ignored = rules.flat_map(|rule| rule.ignored_values.clone()).collect();
    for (name, kind) in prepared.input.values.retyped_numbers() {
        let message = format!(
            "the secret number for `{name}` reaches the chart as {kind}, since helm's arguments hold no secrets"
        );
        services.warn(
            Diagnostic::new(message).at(node.origin()).hint("under `values` it has the same type as in helmfile"),
        );
    }
    prepared.input.secret_paths.clone_from(&values.secret_paths);
    secret_values::note_with_places(&prepared.input);
    if reach != Reach::Offline {
        let is_rendered = prepared.chart.as_ref().is_some_and(|chart| chart.rendered);
        let slips = reader.slips(&values, &value_flags(services, node)).into_iter();
        prepared.input.slips = slips.map(|slip| if is_rendered { slip.without_probes() } else { slip }).collect();
        prepared.as_written.0.clone_from(&prepared.input.values.sets);
        prepared.copy_files(services)?;
    }
    Ok(prepared)
}

fn no_chart(error: Diagnostic) -> Diagnostic {
    if error.kind() == Kind::Other { error.of_kind(Kind::NoChart) } else { error }
}

/// What stands for a published chart that is deployed as it is.
fn promise(services: &Services, node: &Node, reach: Reach) -> Option<Promised> {
    let may_be_skipped = reach == Reach::ClusterIfChanged && !services.flags.no_cache && !services.drift;
    (may_be_skipped && !node.release.generates_chart())
        .then(|| services.world.sources.promise(&chart_request(services, node)))?
}

/// The release with the version of the lock file, which is what its values and hooks see.
pub fn locked(services: &Services, node: &Node) -> Result<Arc<state::Release>> {
    let mut release = node.release.clone();
    if let Some(version) = services.world.sources.locked_version(&chart_request(services, node))? {
        Arc::make_mut(&mut release).spec.version.text = version;
    }
    Ok(release)
}

/// The values alone. The chart is fetched only for a `chart://` entry.
pub fn values(services: &Services, node: &Node) -> Result<ReleaseValues> {
    let chart_file = |name: &str| read_from_chart(services, node, name);
    ValuesReader::new(&services.evaluator, &node.file, &node.release, &chart_file).values(&value_flags(services, node))
}

/// The same without `set` entries, which `write-values` leaves out.
pub fn values_without_sets(services: &Services, node: &Node) -> Result<ReleaseValues> {
    let chart_file = |name: &str| read_from_chart(services, node, name);
    let mut reader = ValuesReader::new(&services.evaluator, &node.file, &node.release, &chart_file);
    reader.values_without_sets(&value_flags(services, node))
}

/// Adds the release's values and patches to `declared`.
pub fn describe(services: &Services, node: &Node, declared: &mut Declared) -> Result<()> {
    declared.evaluate(&services.evaluator, node, &|name: &str| read_from_chart(services, node, name))
}

/// The release's declaration, with the content of its values and secrets files in place of their names.
pub fn embedded(services: &Services, node: &Node) -> Result<state::ReleaseSpec> {
    let chart_file = |name: &str| read_from_chart(services, node, name);
    let (reader, spec) =
        (ValuesReader::new(&services.evaluator, &node.file, &node.release, &chart_file), &node.release.spec);
    // Whoever prints this prints the whole file.
    let reader = reader.adding_secrets_to_its_file();
    Ok(state::ReleaseSpec {
        values: reader.embed(&spec.values)?,
        secrets: reader.embed(&spec.secrets)?,
        ..spec.clone()
    })
}

pub fn chart_request<'a>(services: &'a Services, node: &'a Node) -> ChartRequest<'a> {
    ChartRequest {
        file: &node.file,
        release: &node.release,
        helm_binary: helm_binary(services, &node.file),
        kustomize_binary: kustomize_binary(services, &node.file),
        skip_deps: services.flags.skip_deps,
        skip_refresh: services.flags.skip_refresh,
    }
}

pub fn helm_binary<'a>(services: &'a Services, file: &'a state::StateFile) -> &'a str {
    binary(&services.flags.helm_binary, &file.spec.helm_binary, "helm")
}

pub fn kustomize_binary<'a>(services: &'a Services, file: &'a state::StateFile) -> &'a str {
    binary(&services.flags.kustomize_binary, &file.spec.kustomize_binary, "kustomize")
}

/// As in helmfile, a flag that gives the usual name does not override the state file.
fn binary<'a>(flag: &'a str, key: &'a str, usual: &'a str) -> &'a str {
    [flag, key].into_iter().find(|name| !name.is_empty() && *name != usual).unwrap_or(usual)
}

/// helmfile looks for `--values` beside the state file. One that is not there may be meant from where orch runs.
fn value_flags(services: &Services, node: &Node) -> state::ValueFlags {
    let locate = |file: &PathBuf| {
        let beside = state::clean(&node.file.place.working_folder.join(file));
        if beside.exists() { beside } else { state::clean(&services.surroundings.folder.join(file)) }
    };
    let flags = &services.flags.values;
    state::ValueFlags { files: flags.values.iter().map(locate).collect(), sets: flags.set.clone() }
}

pub fn read_from_chart(services: &Services, node: &Node, name: &str) -> Result<Option<Arc<[u8]>>> {
    let files = services.world.sources.chart(&chart_request(services, node))?.files()?;
    Ok(files.iter().find(|(path, _)| path == name).map(|(_, content)| content.clone()))
}

pub fn helm_values(values: &ReleaseValues) -> helm::Values {
    let layer = |layer: &state::Layer| helm::Layer { name: layer.name.clone(), yaml: layer.yaml.clone().into() };
    let set = |Assignment { flag, argument, .. }: &Assignment| match flag {
        SetFlag::Typed => Set::Plain(argument.clone()),
        SetFlag::String => Set::String(argument.clone()),
        SetFlag::File => Set::File(argument.clone()),
    };
    let documents = values.layers.iter().flat_map(|layer| layer.documents.iter());
    helm::Values {
        layers: values.layers.iter().map(layer).collect(),
        sets: values.assignments.iter().map(set).collect(),
        secrets: values.secrets.clone(),
        open_numbers: values.assignments.iter().flat_map(Assignment::open_numbers).collect(),
        written: documents.chain(values.assignments.iter().map(|assignment| &assignment.tree)).cloned().collect(),
        ..helm::Values::default()
    }
}

/// The flags with which `helm template` shows a chart the cluster's version and APIs, as an upgrade does.
fn capabilities(services: &Services, input: &Input) -> Result<Vec<String>> {
    let destination = services.engine.destination_of(input)?;
    let apis = services.runtime.block_on(services.engine.cluster(&destination)).map_err(Diagnostic::volatile)?.apis();

    let is_chosen = input.settings.kube_version.is_some() || input.settings.disable_auto_detected_kube_version;
    let version = (!is_chosen).then(|| format!("--kube-version={}", apis.version));
    // One argument may be 128 kB long.
    let served = apis.capabilities().chunks(200).map(|some| format!("--api-versions={}", some.join(",")));
    Ok(version.into_iter().chain(served).collect())
}

/// The release's own chart, or one that is generated from it, with the slips in what went into that.
pub fn final_chart(
    services: &Services,
    node: &Node,
    input: &Input,
    reach: Reach,
    reader: &mut ValuesReader,
    values: &ReleaseValues,
) -> Result<(Arc<Chart>, Vec<ManifestSlip>)> {
    let spec = &node.release.spec;
    let lists = [&spec.json_patches, &spec.strategic_merge_patches, &spec.transformers];
    if lists.iter().any(|list| !list.is_empty()) {
        reader.show_release_values(values);
    }
    let [json_patches, strategic_merge_patches, transformers] = lists.map(|list| reader.patches(list));
    let slips = RefCell::new(Vec::new());
    let inspect = |documents: &[Value]| slips.borrow_mut().extend(ManifestSlip::all_in(documents));
    for patch in [&json_patches, &strategic_merge_patches, &transformers].into_iter().flatten().flatten() {
        inspect(&patch.documents);
        secret_values::note(&patch.documents, &input.secrets);
    }
    let generator_values = helm_values(&values.for_generator());
    let template = |chart: &Path, extra: &[String]| {
        let helm::Settings { kube_version, api_versions, skip_schema_validation, template_args, .. } =
            input.settings.clone();
        let chooses_dry_run = template_args.iter().any(|word| word.starts_with("--dry-run"));
        let mut values = generator_values.clone();
        // As in helmfile, the defaults are also given as a file, which makes their nulls count.
        if let Ok(defaults) = std::fs::read(chart.join("values.yaml")) {
            values.layers.insert(0, helm::Layer { name: "the chart's values.yaml".to_owned(), yaml: defaults.into() });
        }
        let own = Input {
            chart: Some(ChartFiles { path: chart.to_owned(), ..ChartFiles::default() }),
            values,
            settings: helm::Settings {
                kube_version,
                api_versions,
                skip_schema_validation,
                template_args,
                ..Default::default()
            },
            ..input.clone()
        };
        let mut extra = extra.to_vec();
        if services.flags.render.validate {
            extra.push("--validate".to_owned());
        } else if reach != Reach::Offline {
            extra.extend((!chooses_dry_run).then(|| "--dry-run=server".to_owned()));
            extra.extend(capabilities(services, input)?);
        }
        Ok(services.runtime.block_on(services.engine.renderer(&own).template(&extra))?.stdout)
    };
    let render = |path: &Path, folder: &Path| {
        let made = reader.render_manifest(path, folder)?.into_string();
        for secret in values.secrets.added(&made, &services.world.text(path)?.text) {
            input.secrets.add(mask::Kind::Given, secret.as_bytes());
        }
        Ok(made)
    };
    let customization = Customization {
        json_patches: json_patches?,
        strategic_merge_patches: strategic_merge_patches?,
        transformers: transformers?,
        values: &generator_values,
        template: &template,
        render: &render,
        inspect: &inspect,
        include_crds: !services.flags.drop_crds,
    };
    let chart = services.world.sources.generate(&chart_request(services, node), &customization);
    let chart = chart.map_err(|error| error.at(&node.file.chart_of(&node.release).origin))?;
    let is_dry_run = |word: &str| word.starts_with("--dry-run");
    if reach != Reach::Offline
        && !chart.rendered
        && !services.flags.render.template_args.split_whitespace().all(is_dry_run)
    {
        let warning =
            Diagnostic::new("--template-args reach only generated charts: a plan shows what helm will deploy");
        services.warn(warning.hint("give arguments for `helm upgrade` with --sync-args"));
    }
    for (key, entries) in [("setString", &spec.set_string), ("env", &spec.env)] {
        if let Some(entry) = entries.first().filter(|_| chart.rendered) {
            let warning = Diagnostic::new(format!("`{key}` does not reach a generated chart, as in helmfile"));
            services.warn(warning.at(&entry.name.origin).hint("move the entry to `values`"));
        }
    }
    Ok((chart, slips.take()))
}
