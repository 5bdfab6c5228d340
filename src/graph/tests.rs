use proptest::prelude::*;

use super::schedule::Entry;
use super::*;
use crate::yaml::tests::seeded;

/// Files in a chain. A release is its file, its direction and what it needs.
fn outline(files: usize, releases: &[(usize, Option<Direction>, Vec<usize>)]) -> Outline {
    let entry = |(index, (file, direction, needs)): (usize, &(usize, Option<Direction>, Vec<usize>))| Entry {
        file: *file,
        work: direction.map(|direction| (index, direction)),
        group: 0,
        needs: needs.clone(),
        twin: None,
    };
    let files = (0..files).map(|file| (file, file.checked_sub(1).into_iter().collect())).collect();
    Outline { files, releases: releases.iter().enumerate().map(entry).collect(), reversed: false }
}

fn run(outline: &Outline, failing: Option<Step>) -> Vec<Step> {
    let (mut frontier, mut order) = (Frontier::new(outline), Vec::new());
    while let Some((step, viable)) = frontier.take() {
        order.extend(viable.then_some(step));
        frontier.finish(step, Some(step) != failing);
    }
    order.retain(|step| matches!(step, Step::Upgrade(_) | Step::Uninstall(_)));
    order
}

const UP: Option<Direction> = Some(Direction::Up);

#[test]
fn a_need_in_a_later_file_wins_over_file_order_and_still_precedes_the_files_after_it() {
    let outline = outline(3, &[(0, UP, vec![2]), (0, UP, vec![]), (1, UP, vec![]), (2, UP, vec![])]);
    assert_eq!(run(&outline, None), [1, 2, 0, 3].map(Step::Upgrade));
}

#[test]
fn a_failure_crosses_needs_even_through_an_unselected_release_but_not_file_order() {
    let outline = outline(2, &[(0, UP, vec![]), (0, None, vec![0]), (0, UP, vec![1]), (1, UP, vec![])]);
    assert_eq!(run(&outline, Some(Step::Upgrade(0))), [0, 3].map(Step::Upgrade));
}

#[test]
fn uninstalls_come_before_the_upgrades_of_their_file() {
    let outline = outline(1, &[(0, UP, vec![]), (0, Some(Direction::Down), vec![])]);
    assert_eq!(run(&outline, None), [Step::Uninstall(1), Step::Upgrade(0)]);
}

#[test]
fn shards_are_balanced_and_cover_everything_once() {
    let parts = || vec![vec![1], vec![2, 3, 4], vec![5], vec![6], vec![7], vec![8]];
    let shares = ["1/3", "2/3", "3/3"].map(|shard| shard.parse::<Shard>().unwrap().share(parts()));
    assert_eq!(shares, [vec![2, 3, 4], vec![1, 6, 8], vec![5, 7]]);
    assert!(["0/3", "4/3", "1", "a/b"].iter().all(|shard| shard.parse::<Shard>().is_err()));
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn every_release_runs_once_and_in_the_order_of_its_needs(
        shapes in prop::collection::vec((0..4usize, 0..3usize, prop::collection::vec(any::<prop::sample::Index>(), 0..3)), 1..14),
        twins in any::<bool>(),
        reversed in any::<bool>(),
    ) {
        let shape = |(index, (file, kind, picks)): (usize, &(usize, usize, Vec<prop::sample::Index>))| {
            let needs = picks.iter().filter(|_| index > 0).map(|pick| pick.index(index)).collect();
            (*file, [UP, Some(Direction::Down), None][*kind], needs)
        };
        let releases: Vec<_> = shapes.iter().enumerate().map(shape).collect();
        let mut outline = outline(4, &releases).reversed(reversed);
        outline.releases[0].twin = Some(releases.len() - 1).filter(|twin| twins && *twin > 0);
        let order = run(&outline, None);
        prop_assert_eq!(order.len(), releases.iter().filter(|release| release.1.is_some()).count());
        let place = |step: Step| order.iter().position(|other| *other == step);
        for (index, (_, _, needs)) in releases.iter().enumerate() {
            for need in needs {
                let up = place(Step::Upgrade(*need)).zip(place(Step::Upgrade(index)));
                let down = place(Step::Uninstall(index)).zip(place(Step::Uninstall(*need)));
                prop_assert!(up.into_iter().chain(down).all(|(first, second)| first < second));
            }
        }
    }
}
