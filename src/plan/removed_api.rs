//! Where a kind went when its API was removed.

/// Kubernetes' own moves between groups: kind, former group, present group.
const MOVES: [(&str, &str, &str); 6] = [
    ("Deployment", "extensions", "apps"),
    ("DaemonSet", "extensions", "apps"),
    ("ReplicaSet", "extensions", "apps"),
    ("Ingress", "extensions", "networking.k8s.io"),
    ("NetworkPolicy", "extensions", "networking.k8s.io"),
    ("PodSecurityPolicy", "extensions", "policy"),
];

/// The groups in which to look for `kind`, in order. A kind of the same name in any other is a stranger.
pub fn homes<'a>(group: &'a str, kind: &'a str) -> impl Iterator<Item = &'a str> {
    let moves = MOVES.iter().filter(move |(moved, from, _)| *moved == kind && *from == group);
    [group].into_iter().chain(moves.map(|(_, _, to)| *to))
}
