//! Draws what people and other tools do to a cluster.

use super::Generator;
use crate::explore::model::{Act, ByHand, ByHelm, Helm, Kind, Object, Release, Step, Trait};

impl Generator {
    pub(super) fn precede_orch(&mut self) {
        let release = self.any_release();
        if self.chance(40) {
            self.by_helm(&release, ByHelm::Upgrade);
        } else if let Some(object) = self.any_own_object(&release, |object| object.kind != Kind::Widget) {
            let act = self.pick(&[ByHand::Make, ByHand::HandOver]);
            self.by_hand(&release, object, act);
        }
    }

    /// Another team has a resource of the history's own kind.
    pub(super) fn foreign_widget(&mut self) {
        let release = self.project().releases[0].clone();
        let mut widget = Object::new(self.new_id(), Kind::Widget);
        widget.traits.insert(Trait::Sized);
        self.by_hand(&release, widget, ByHand::Make);
    }

    pub(super) fn any_act(&mut self, environment: &str) -> Act {
        let release = self.any_release();
        let by_hand = self.any_act_by_hand(&release, environment).filter(|_| self.chance(50));
        by_hand.unwrap_or_else(|| self.any_act_by_helm(&release, environment))
    }

    pub(super) fn any_act_by_hand(&mut self, release: &Release, environment: &str) -> Option<Act> {
        let object = self.any_object(release, |object| object.kind.is_namespaced())?;
        let act = match object.kind {
            Kind::Deployment | Kind::StatefulSet if self.chance(70) => ByHand::Scale(self.pick(&[0, 2, 3])),
            Kind::Widget if self.chance(70) => ByHand::GiveClaim,
            Kind::Secret if object.is(Trait::Generated) && self.chance(70) => ByHand::Rotate,
            _ => self.pick(&[ByHand::Edit, ByHand::Edit, ByHand::Delete, ByHand::GiveClaim, ByHand::GiveClaim]),
        };
        Some(self.act_by_hand(release, environment, object, act))
    }

    pub(super) fn any_act_by_helm(&mut self, release: &Release, environment: &str) -> Act {
        let act = self.pick(&[ByHelm::Upgrade, ByHelm::Upgrade, ByHelm::Rollback, ByHelm::Rollback, ByHelm::Uninstall]);
        self.act_by_helm(release, environment, act)
    }

    pub(super) fn by_hand(&mut self, release: &Release, object: Object, act: ByHand) {
        let environment = self.any_environment();
        self.act(self.act_by_hand(release, environment, object, act));
    }

    pub(super) fn by_helm(&mut self, release: &Release, act: ByHelm) {
        let environment = self.any_environment();
        let act = self.act_by_helm(release, environment, act);
        self.act(act);
    }

    pub(super) fn act(&mut self, act: Act) {
        self.steps.push(Step::Others(act));
    }

    pub(super) fn act_by_hand(&self, release: &Release, environment: &str, object: Object, act: ByHand) -> Act {
        let cluster = self.project().layout.cluster(release.file, environment);
        Act::Hand { cluster, release: release.clone(), object, act }
    }

    /// A team that has moved to Helm 4 may still have Helm 3 somewhere.
    fn act_by_helm(&mut self, release: &Release, environment: &str, act: ByHelm) -> Act {
        let cluster = self.project().layout.cluster(release.file, environment);
        let helm = if self.chance(25) { Helm::Three } else { self.helm };
        Act::Helm { cluster, release: release.clone(), helm, act }
    }
}
