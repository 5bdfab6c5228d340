//! Sends orch's own `tracing` events to the console under `--debug`, where secrets are masked.

use std::fmt::Write;
use std::sync::Arc;

use tracing::field::Field;
use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Metadata, Subscriber};

use super::{Console, Verbosity};
use crate::secrecy::About;

struct ToConsole(Arc<Console>, About);

pub fn trace_to(console: &Arc<Console>, about: About) {
    // It fails only if there is one already.
    let _ = tracing::subscriber::set_global_default(ToConsole(console.clone(), about));
}

impl Subscriber for ToConsole {
    /// The events of libraries may hold credentials that the console has never heard of.
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.is_event() && metadata.target().starts_with("orch::")
    }

    fn event(&self, event: &Event<'_>) {
        let mut line = "debug:".to_owned();
        event.record(&mut |field: &Field, value: &dyn std::fmt::Debug| {
            let _ = match field.name() {
                "message" => write!(line, " {value:?}"),
                name => write!(line, " {name}={value:?}"),
            };
        });
        self.0.log(&self.1, Verbosity::Debug, &(line + "\n"));
    }

    // No span is ever enabled.
    fn new_span(&self, _: &Attributes<'_>) -> Id {
        Id::from_u64(1)
    }

    fn record(&self, _: &Id, _: &Record<'_>) {}

    fn record_follows_from(&self, _: &Id, _: &Id) {}

    fn enter(&self, _: &Id) {}

    fn exit(&self, _: &Id) {}
}
