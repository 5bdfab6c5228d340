//! Draws what a team does between two runs.

use fastrand::Rng;

use super::Generator;
use crate::explore::model::{
    ByHand, ByHelm, Cluster, Edit, Farewell, Helm, Kind, Object, Release, Role, Setting, Step, Trait,
};

#[derive(Clone, Copy)]
pub enum Change {
    Values,
    Field,
    Setting,
    Add,
    Adopt,
    Drop,
    Move,
    BadImage,
    Invalid,
    Immutable,
    Role,
    Replicas,
    Declare,
    Remove,
    Rename,
    Surroundings,
    ByHand,
    ByHelm,
}

/// Each with its weight.
const CHANGES: [(Change, usize); 18] = [
    (Change::Values, 2),
    (Change::Field, 3),
    (Change::Setting, 2),
    (Change::Add, 2),
    (Change::Adopt, 3),
    (Change::Drop, 3),
    (Change::Move, 3),
    (Change::BadImage, 4),
    (Change::Invalid, 1),
    (Change::Immutable, 3),
    (Change::Role, 2),
    (Change::Replicas, 1),
    (Change::Declare, 1),
    (Change::Remove, 3),
    (Change::Rename, 2),
    (Change::Surroundings, 1),
    (Change::ByHand, 3),
    (Change::ByHelm, 3),
];

impl Change {
    pub fn some(dice: &mut Rng) -> Vec<Self> {
        let chosen = dice.choose_multiple(CHANGES, 7);
        chosen.into_iter().flat_map(|(change, weight)| std::iter::repeat_n(change, weight)).collect()
    }
}

impl Generator {
    pub(super) fn change(&mut self) {
        let release = self.any_release();
        let change = self.pick(&self.changes.clone());
        if self.try_change(change, &release).is_none() {
            self.edit(Edit::Bump { release: release.id });
        }
    }

    pub(super) fn precede_orch(&mut self) {
        let release = self.any_release();
        if self.chance(50) {
            self.by_helm(&release, ByHelm::Upgrade);
        } else if let Some(object) = self.any_object(&release, |object| object.kind != Kind::Widget) {
            let act = self.pick(&[ByHand::Make, ByHand::HandOver]);
            self.by_hand(&release, object, act);
        }
    }

    /// Nothing if the release has no object that the change would fit.
    fn try_change(&mut self, change: Change, release: &Release) -> Option<()> {
        let id = release.id;
        let edit = match change {
            Change::Values => Edit::Bump { release: id },
            Change::Field => {
                let what = self.pick(&[Trait::Extra, Trait::Extra, Trait::Extra, Trait::Kept]);
                Edit::Toggle { object: self.any_object(release, |_| true)?.id, what }
            }
            Change::Setting => {
                let setting = self.pick(&[Setting::Atomic, Setting::Wait, Setting::Secret, Setting::Secret]);
                Edit::Switch { release: id, setting }
            }
            Change::Add => Edit::Add { release: id, object: self.new_object(release) },
            Change::Adopt => {
                let object = self.new_object(release);
                let act = self.pick(&[ByHand::Make, ByHand::HandOver]);
                self.by_hand(release, object.clone(), act);
                Edit::Add { release: id, object }
            }
            Change::Drop => Edit::Drop { object: self.any_object(release, |_| true)?.id },
            Change::Move => {
                let others: Vec<_> = self.project().releases.iter().map(|one| one.id).filter(|to| *to != id).collect();
                Edit::Move { object: self.any_object(release, |_| true)?.id, to: self.dice.choice(others)? }
            }
            Change::BadImage => self.bad_image(release),
            Change::Invalid => Edit::Toggle { object: self.any_object(release, |_| true)?.id, what: Trait::Invalid },
            Change::Immutable => Edit::Reshape { object: self.any_object(release, |_| true)?.id },
            Change::Role => self.other_role(release)?,
            Change::Replicas => {
                let object = self.any_object(release, |object| object.kind.is_scalable())?.id;
                Edit::Scale { object, replicas: self.pick(&[None, None, Some(1), Some(2)]) }
            }
            Change::Declare => Edit::Declare(self.new_release(release.file)),
            Change::Remove => return self.remove(release),
            Change::Rename => {
                let farewell = self.pick(&[Farewell::Forgotten, Farewell::Uninstalled, Farewell::Moved]);
                self.focus = self.new_id();
                Edit::Rename { release: id, to: self.focus, farewell }
            }
            Change::Surroundings if self.project().releases.iter().any(|one| one.has(Setting::Copied)) => {
                Edit::OtherCopy
            }
            Change::Surroundings => Edit::ToggleFile,
            Change::ByHand => return self.meddle(release),
            Change::ByHelm => {
                let act = self.pick(&[ByHelm::Upgrade, ByHelm::Upgrade, ByHelm::Rollback, ByHelm::Uninstall]);
                self.by_helm(release, act);
                return Some(());
            }
        };
        self.edit(edit);
        Some(())
    }

    fn bad_image(&mut self, release: &Release) -> Edit {
        if let Some(object) = self.any_object(release, |object| object.kind.has_pods()) {
            return Edit::Toggle { object: object.id, what: Trait::Broken };
        }
        let kind = self.pick(&[Kind::Deployment, Kind::Job]);
        let mut object = self.object_of(kind);
        object.traits.insert(Trait::Broken);
        Edit::Add { release: release.id, object }
    }

    fn other_role(&mut self, release: &Release) -> Option<Edit> {
        let object = self.any_object(release, |object| !object.kind.is_scalable() && object.kind != Kind::Widget)?;
        let role = match (object.role, object.kind) {
            (Role::Plain, Kind::Definition) => Role::CrdFile,
            (Role::Plain, _) => self.pick(&[Role::Hook, Role::Hook, Role::InstallHook, Role::PassingHook]),
            _ => Role::Plain,
        };
        Some(Edit::Recast { object: object.id, role })
    }

    /// A release that leaves its file may have gone to another team, which deploys it with helm.
    fn remove(&mut self, release: &Release) -> Option<()> {
        if self.chance(40) {
            self.edit(Edit::Switch { release: release.id, setting: Setting::Uninstalled });
            return Some(());
        }
        // The first file is never left empty.
        self.project().releases.iter().find(|one| one.file == 0 && one.id != release.id)?;
        self.edit(Edit::Forget { release: release.id });
        if self.chance(30) {
            self.by_helm(release, ByHelm::Upgrade);
        }
        Some(())
    }

    fn meddle(&mut self, release: &Release) -> Option<()> {
        let object = self.any_object(release, |object| object.kind != Kind::Definition)?;
        let act = match object.kind {
            Kind::Deployment | Kind::StatefulSet if self.chance(75) => ByHand::Scale(self.pick(&[0, 2, 3])),
            Kind::Widget if self.chance(75) => ByHand::GiveClaim,
            _ => self.pick(&[ByHand::Edit, ByHand::Edit, ByHand::Edit, ByHand::Delete, ByHand::GiveClaim]),
        };
        self.by_hand(release, object, act);
        Some(())
    }

    fn by_hand(&mut self, release: &Release, object: Object, act: ByHand) {
        let cluster = self.cluster_of(release);
        self.steps.push(Step::Hand { cluster, release: release.clone(), object, act });
    }

    /// A team that has moved to Helm 4 may still have Helm 3 somewhere.
    fn by_helm(&mut self, release: &Release, act: ByHelm) {
        let cluster = self.cluster_of(release);
        let helm = if self.chance(25) { Helm::Three } else { self.helm };
        self.steps.push(Step::Helm { cluster, release: release.clone(), helm, act });
    }

    fn cluster_of(&mut self, release: &Release) -> Cluster {
        let environment = self.any_environment();
        self.project().layout.cluster(release.file, environment)
    }

    pub(super) fn any_release(&mut self) -> Release {
        let focus = self.project().release(self.focus).cloned();
        let other = self.pick(&self.project().releases.clone());
        focus.filter(|_| self.chance(70)).unwrap_or(other)
    }

    fn any_object(&mut self, release: &Release, fits: impl Fn(&Object) -> bool) -> Option<Object> {
        let candidates: Vec<_> = release.objects[1..].iter().filter(|object| fits(object)).collect();
        self.dice.choice(candidates).cloned()
    }
}
