//! One run of orch, and what befalls it.

use std::collections::BTreeSet;
use std::fmt;

#[derive(Clone, Debug)]
pub struct Run {
    pub command: Command,
    pub environment: &'static str,
    /// The id of the one release that a selector picks.
    pub only: Option<u32>,
    pub consents: BTreeSet<Consent>,
    pub flags: BTreeSet<Flag>,
    /// `diff` runs first, so that the judge can hold the run against its plan.
    pub is_previewed: bool,
    pub faults: Vec<Fault>,
    pub upset: Option<(Upset, Moment)>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Command {
    Apply,
    Sync,
    /// `diff --out` and then `apply --plan`. In between, the values of a release may change.
    SavedPlan {
        bumped: Option<u32>,
    },
    /// With `onFailure: rollback`. The gate of one environment's wave may fail.
    Rollout {
        failing_gate: Option<&'static str>,
    },
    Rollback,
    Destroy,
    /// A command that only reads, with its arguments.
    Inspect(&'static str),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Consent {
    Adopt,
    Transfer,
    Recreate,
    Overwrite,
    UpgradeCrds,
    DeleteData,
    Unchecked,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Flag {
    Prune,
    Drift,
    KeepGoing,
    SuppressDiff,
    Debug,
}

#[derive(Clone, Copy, Debug)]
pub struct Fault {
    pub harm: Harm,
    pub moment: Moment,
    /// How often it strikes: at the same address, or for an expired token at any.
    pub times: u32,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Harm {
    /// The cluster never sees the request.
    Reset,
    /// The cluster carries the request out.
    LostAnswer,
    TooManyRequests,
    Unavailable,
    ExpiredToken,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Upset {
    Kill,
    /// A second run starts, from a checkout of its own.
    Race,
    /// A second run starts with the first, which is then killed.
    KillInRace,
    /// SIGSTOP to orch and its helm, until a second run has ended.
    Freeze,
    /// The same, and the second run has newer values.
    Overtake,
}

/// A moment goes by requests and not by the clock, so that a replay on a busy machine meets about the same one.
#[derive(Clone, Copy, Debug)]
pub struct Moment {
    pub among: Requests,
    /// Counted from 1.
    pub number: u32,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Requests {
    All,
    /// Those that are no dry run.
    Writes,
    /// Those of orch itself, once something has been written.
    LateReads,
}

impl Run {
    pub fn new(command: Command, environment: &'static str, consents: BTreeSet<Consent>) -> Self {
        Self {
            command,
            environment,
            only: None,
            consents,
            flags: BTreeSet::new(),
            is_previewed: false,
            faults: Vec::new(),
            upset: None,
        }
    }

    pub fn allows(&self, consent: Consent) -> bool {
        self.consents.contains(&consent)
    }

    pub fn has(&self, flag: Flag) -> bool {
        self.flags.contains(&flag)
    }

    /// `--allow` and the flags.
    pub fn options(&self) -> Vec<String> {
        let consents: Vec<_> = self.consents.iter().map(|consent| consent.word()).collect();
        let allow = (!consents.is_empty()).then(|| format!("--allow={}", consents.join(",")));
        allow.into_iter().chain(self.flags.iter().map(|flag| flag.word().to_owned())).collect()
    }
}

impl Command {
    /// Whether it deploys what the files say.
    pub fn deploys(self) -> bool {
        matches!(self, Self::Apply | Self::Sync | Self::SavedPlan { .. } | Self::Rollout { .. })
    }

    pub fn is_rollout(self) -> bool {
        matches!(self, Self::Rollout { .. })
    }

    pub fn failing_gate(self) -> Option<&'static str> {
        if let Self::Rollout { failing_gate } = self { failing_gate } else { None }
    }

    pub fn words(self) -> &'static str {
        match self {
            Self::Apply => "apply",
            Self::Sync => "sync",
            Self::SavedPlan { .. } => "apply --plan saved.json",
            Self::Rollout { .. } => "rollout",
            Self::Rollback => "rollback",
            Self::Destroy => "destroy",
            Self::Inspect(words) => words,
        }
    }
}

impl Consent {
    pub const ALL: [Self; 7] = [
        Self::Adopt,
        Self::Transfer,
        Self::Recreate,
        Self::Overwrite,
        Self::UpgradeCrds,
        Self::DeleteData,
        Self::Unchecked,
    ];

    pub fn word(self) -> &'static str {
        match self {
            Self::Adopt => "adopt",
            Self::Transfer => "transfer",
            Self::Recreate => "recreate",
            Self::Overwrite => "overwrite",
            Self::UpgradeCrds => "upgrade-crds",
            Self::DeleteData => "delete-data",
            Self::Unchecked => "unchecked",
        }
    }
}

impl Flag {
    pub fn word(self) -> &'static str {
        match self {
            Self::Prune => "--prune",
            Self::Drift => "--drift",
            Self::KeepGoing => "--keep-going",
            Self::SuppressDiff => "--suppress-diff",
            Self::Debug => "--debug",
        }
    }
}

impl fmt::Display for Moment {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let among = match self.among {
            Requests::All => "request",
            Requests::Writes => "write",
            Requests::LateReads => "late read",
        };
        write!(out, "at {among} {}", self.number)
    }
}

impl fmt::Display for Run {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "orch")?;
        if !self.command.is_rollout() {
            write!(out, " -e {}", self.environment)?;
        }
        if let Some(id) = self.only {
            write!(out, " -l name=app{id}")?;
        }
        write!(out, " {}", [vec![self.command.words().to_owned()], self.options()].concat().join(" "))?;

        if self.is_previewed {
            write!(out, "; after a diff")?;
        }
        if let Command::SavedPlan { bumped: Some(id) } = self.command {
            write!(out, "; the values of app{id} change once the plan is saved")?;
        }
        if let Some(wave) = self.command.failing_gate() {
            write!(out, "; the gate of {wave} fails")?;
        }
        for fault in &self.faults {
            write!(out, "; {:?} × {} {}", fault.harm, fault.times, fault.moment)?;
        }
        self.upset.iter().try_for_each(|(upset, moment)| write!(out, "; {upset:?} {moment}"))
    }
}
