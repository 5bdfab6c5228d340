//! What must hold in every generated situation.

use proptest::prelude::*;

use super::world::{Maker, Thing, World, worlds};
use super::*;

fn diff(world: &World) -> Forecast {
    forecast(&desired(world.intent.goal()), world.observe(), &world.policy, &Ahead::default(), at(0))
}

/// Observes the model anew after each step, so that a plan which misjudges a step's effect is found out.
fn apply(world: &mut World) -> Vec<Step> {
    let mut taken = Vec::new();
    while taken.len() < 50 && world.history.is_installed() {
        match next_step(&desired(world.intent.goal()), &world.observe(), &world.policy, at(0)) {
            Step::Done | Step::Blocked(_) | Step::Wait(_) => break,
            step => {
                world.take(&step);
                taken.push(step);
            }
        }
    }
    taken
}

/// The world after `apply`, and each object that was deleted, as it was before.
fn losses(before: &World) -> (World, Vec<&Thing>) {
    let mut after = before.clone();
    apply(&mut after);
    let lost =
        before.things.iter().zip(&after.things).filter(|(_, now)| now.was_deleted).map(|(then, _)| then).collect();
    (after, lost)
}

fn is_asked_for(world: &World, thing: &Thing) -> bool {
    thing.is_stored && !thing.is_wanted && !matches!(world.intent, Intent::Rollback(_) | Intent::Withdraw)
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 1024, ..crate::yaml::tests::seeded() })]

    #[test]
    fn orch_deletes_on_its_own_only_what_the_release_created(world in worlds()) {
        let (after, lost) = losses(&world);
        for thing in lost.into_iter().filter(|thing| !is_asked_for(&world, thing)) {
            let is_recreated = thing.is_wanted && thing.is_frozen && world.policy.allow.contains(&Consent::Recreate);
            prop_assert!(is_recreated || thing.maker == Maker::Release, "{thing:?}");
        }
        for thing in &after.at_risk {
            prop_assert!(thing.maker == Maker::Release && !thing.is_data(), "{thing:?}");
        }
    }

    #[test]
    fn data_goes_only_when_asked_for_in_plain_sight_and_needed_by_nobody(world in worlds()) {
        let named = diff(&world).deletes().join("\n");
        for thing in losses(&world).1.into_iter().filter(|thing| thing.is_data()) {
            prop_assert!(is_asked_for(&world, thing) && !thing.is_needed_elsewhere && !thing.is_kept, "{thing:?}");
            prop_assert!(named.contains(&thing.object.id.to_string()), "{thing:?}");
            prop_assert!(!world.policy.protect || world.policy.allow.contains(&Consent::DeleteData));
        }
    }

    #[test]
    fn nothing_is_taken_from_another_release_without_consent(world in worlds()) {
        let (after, _) = losses(&world);
        for thing in after.things.iter().filter(|thing| thing.maker == Maker::OtherRelease) {
            prop_assert!(!thing.is_taken || world.policy.allow.contains(&Consent::Transfer), "{thing:?}");
            prop_assert!(!thing.was_deleted || thing.is_wanted, "{thing:?}");
        }
    }

    #[test]
    fn apply_does_what_diff_showed_or_nothing(mut world in worlds()) {
        let shown = diff(&world);
        let taken = apply(&mut world);
        prop_assert_eq!(taken, if shown.blockers.is_empty() { shown.steps } else { Vec::new() });
    }

    #[test]
    fn after_a_success_all_that_is_wanted_exists(mut world in worlds()) {
        apply(&mut world);
        for thing in world.things.iter().filter(|thing| thing.is_wanted) {
            prop_assert!(thing.exists || !world.has_run_helm && !thing.was_deleted, "{thing:?}");
        }
    }
}
