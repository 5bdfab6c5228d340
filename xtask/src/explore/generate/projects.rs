//! Draws projects, releases and objects.

use super::Generator;
use crate::explore::model::{Encoding, Kind, Layout, Object, Release, Role, Setting, Source, Trait};

const KINDS: &[Kind] = &[
    Kind::ConfigMap,
    Kind::ConfigMap,
    Kind::Secret,
    Kind::Secret,
    Kind::Service,
    Kind::Deployment,
    Kind::Deployment,
    Kind::Deployment,
    Kind::StatefulSet,
    Kind::StatefulSet,
    Kind::Job,
    Kind::Claim,
    Kind::Claim,
    Kind::Claim,
];
const SOURCES: &[Source] = &[
    Source::ValuesFile,
    Source::Exec,
    Source::PreparedValues,
    Source::PreparedSet,
    Source::Presync,
    Source::Arguments,
    Source::Lookup,
];

impl Generator {
    pub(super) fn start_project(&mut self) {
        let layouts = [Layout::Contexts, Layout::Logins, Layout::Environments, Layout::Environments];
        let layout = if self.chance(65) { Layout::OneCluster } else { self.pick(&layouts) };
        self.repository.project.layout = layout;
        self.repository.project.is_protected = self.chance(25);
        self.repository.project.validates = self.chance(4);

        let count = if layout == Layout::Environments { self.dice.usize(2..=3) } else { self.dice.usize(3..=4) };
        let files = if layout == Layout::OneCluster { self.dice.usize(1..=2) } else { 2 };
        let usual_source = self.pick(SOURCES);
        for index in 0..count {
            let mut release = self.new_release(index * files / count);
            if self.chance(30) {
                release.source = usual_source;
            }
            self.repository.project.releases.push(release);
        }
        if self.chance(20) {
            self.add_custom_resources();
        }

        let ids: Vec<_> = self.project().releases.iter().map(|release| release.id).collect();
        self.focus = self.pick(&ids);
    }

    pub(super) fn new_release(&mut self, file: usize) -> Release {
        let earlier: Vec<_> = self.project().releases.iter().filter(|one| one.file == file).map(|one| one.id).collect();
        let mut release = Release {
            id: self.new_id(),
            file,
            needs: if self.chance(40) { self.dice.choice(earlier) } else { None },
            settings: self.some_of(&[
                (Setting::Atomic, 35),
                (Setting::Wait, 20),
                (Setting::ShortHistory, 25),
                (Setting::Copied, 8),
                (Setting::Secret, 45),
            ]),
            source: if self.chance(75) { Source::Inline } else { self.pick(SOURCES) },
            version: 1,
            objects: vec![self.object_of(Kind::ConfigMap)],
        };
        release.objects[0].role = Role::Plain;
        release.objects[0].traits.clear();

        for _ in 0..self.dice.u8(1..=3) {
            let object = self.new_object(&release);
            release.objects.push(object);
        }
        release
    }

    pub(super) fn new_object(&mut self, release: &Release) -> Object {
        let kind = self.pick(KINDS);
        let mut object = self.object_of(kind);
        if kind == Kind::Deployment && self.chance(50) {
            object.mounts = release.objects.iter().find(|one| one.kind == Kind::Claim).map(|claim| claim.id);
        }
        object
    }

    pub(super) fn object_of(&mut self, kind: Kind) -> Object {
        let mut object = Object::new(self.new_id(), kind);
        object.traits = self.some_of(&[(Trait::Extra, 40), (Trait::Kept, 6)]);
        object.traits.extend(self.some_of(match kind {
            Kind::ConfigMap => &[(Trait::Sealed, 40)],
            Kind::Secret => &[(Trait::Generated, 35)],
            Kind::Deployment => &[(Trait::Repeats, 8)],
            Kind::StatefulSet => &[(Trait::DropsClaims, 40)],
            _ => &[],
        }));

        if kind.is_scalable() && self.chance(40) {
            object.replicas = Some(self.dice.u32(1..=2));
        }
        if matches!(kind, Kind::ConfigMap | Kind::Deployment | Kind::Widget) && self.chance(40) {
            object.shows = Some(self.pick(&Encoding::ALL));
        }
        if (kind == Kind::Job && self.chance(70)) || (kind == Kind::ConfigMap && self.chance(10)) {
            object.role = self.pick(&[Role::Hook, Role::InstallHook, Role::PassingHook]);
        }
        object
    }

    /// The CRD goes to the first release, and a resource to that one or to the next, which then needs it.
    fn add_custom_resources(&mut self) {
        let mut definition = self.object_of(Kind::Definition);
        let widget = self.object_of(Kind::Widget);
        let shares_file = self.project().releases[1].file == 0;
        let user = usize::from(shares_file && self.chance(70));
        if user == 0 || self.chance(30) {
            definition.role = Role::CrdFile;
        }

        let releases = &mut self.repository.project.releases;
        releases[0].objects.push(definition);
        releases[user].objects.push(widget);
        if user == 1 {
            releases[1].needs = Some(releases[0].id);
        }
    }
}
