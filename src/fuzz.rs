//! What the targets in `xtask/fuzz` call. A panic is a finding, and an error is not.

use std::io;
use std::net::IpAddr;
use std::path::Path;
use std::sync::{Arc, LazyLock};

use crate::diagnostic::{Diagnostic, Result, Source, Text, limits};
use crate::state::{Assignment, Spanned, field::Field, parse_set_flags};
use crate::template::{Data, Engine, Host, Options, Syntax};
use crate::value::Value;
use crate::yaml::{self, Dialect};
use crate::{graph, secret};

pub fn yaml(input: &[u8]) {
    run(|| {
        let text = Text::of(&yaml::decode("input", input)?);
        for dialect in [Dialect::V2, Dialect::V3] {
            for document in yaml::parse_all(&text, dialect)? {
                yaml::emit(&document);
            }
        }
        Ok(())
    });
}

pub fn template(input: &str) {
    const VALUES: &str = "Values: {s: text, i: 7, f: 1.5, b: true, n: ~, l: [1, a, [2]], m: {k: v, m: {}}}";
    run(|| {
        let data = Data::from_value(&yaml::parse(&text(VALUES), Dialect::V3)?);
        let syntax = if input.contains("{%") { Syntax::Jinja } else { Syntax::Go };
        Engine::new(Options::default()).render(syntax, &text(input), &data, Path::new("/"), &Sealed).map(drop)
    });
}

pub fn selector(input: &str) {
    run(|| graph::Selector::parse(&Spanned::decode(&Value::from(input))?).map(drop));
}

pub fn set_flags(input: &str) {
    run(|| {
        Assignment::from_command_line(input);
        parse_set_flags(&[], &[input.to_owned()]).and(parse_set_flags(&[input.to_owned()], &[])).map(drop)
    });
}

pub fn reference(input: &str) {
    run(|| secret::expand_to_paths(&Value::from(input)).map(drop));
}

fn text(content: &str) -> Text {
    Text::of(&Source::new("input", content))
}

/// Runs on a stack as large as the program's, and lays out the error, which slices the input.
fn run(work: impl FnOnce() -> Result<()> + Send) {
    static POOL: LazyLock<rayon::ThreadPool> = LazyLock::new(|| {
        rayon::ThreadPoolBuilder::new().num_threads(1).stack_size(limits::STACK_SIZE).build().expect("a thread")
    });
    POOL.install(|| work().err().map(|error| error.render()));
}

/// Generated templates reach no file, program or host.
struct Sealed;

impl Host for Sealed {
    fn env(&self, _: &str) -> Option<String> {
        None
    }

    fn read_file(&self, _: &Path) -> io::Result<Vec<u8>> {
        Err(io::ErrorKind::NotFound.into())
    }

    fn read_dir(&self, _: &Path) -> io::Result<Vec<(String, bool)>> {
        Err(io::ErrorKind::NotFound.into())
    }

    fn file_type(&self, _: &Path) -> io::Result<Option<bool>> {
        Ok(None)
    }

    fn partials(&self, _: &Path) -> Result<Vec<Arc<Source>>> {
        Ok(Vec::new())
    }

    fn exec(&self, _: &Path, _: &str, _: &[String], _: &[(String, String)], _: Option<&[u8]>) -> Result<Vec<u8>> {
        Err(Diagnostic::new("no program runs here"))
    }

    fn resolve_references(&self, _: &Path, value: &Value) -> Result<Value> {
        Ok(value.clone())
    }

    fn addresses(&self, _: &str) -> io::Result<Vec<IpAddr>> {
        Err(io::ErrorKind::NotFound.into())
    }
}
