//! Evaluates HCL values files together: `locals` belong to one file, and `hv` reaches across all.

mod collections;
mod expression;
mod format;
mod functions;
mod network;
mod time;
mod types;

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::sync::Arc;

use hcl::edit::Span;
use indexmap::IndexMap;

use crate::diagnostic::{Diagnostic, Origin, Result, Source, limits};
use crate::value::merge::{Rule, merge};
use crate::value::{Kind, Value};

/// Expressions evaluated for one list of values.
const MOST_STEPS: usize = 500_000;

struct Definition {
    file: usize,
    expression: hcl::Expression,
    origin: Origin,
}

/// The file of a local, or none for a value, and its name.
type Name = (Option<usize>, String);

#[derive(Default)]
struct Definitions {
    steps: Cell<usize>,
    all: IndexMap<Name, Vec<Definition>>,
    /// `None` while a name is being evaluated.
    known: RefCell<HashMap<Name, Option<Value>>>,
}

pub(super) fn evaluate(files: &[Arc<Source>]) -> Result<Value> {
    let mut definitions = Definitions::default();
    files.iter().enumerate().try_for_each(|(index, source)| definitions.read(index, source))?;
    definitions.all_in(None)
}

impl Definitions {
    fn count_step(&self) -> Result<()> {
        self.steps.set(self.steps.get() + 1);
        if self.steps.get() <= MOST_STEPS {
            return Ok(());
        }
        let message = format!("the HCL files run longer than the limit of {MOST_STEPS} steps");
        Err(Diagnostic::new(message).hint("look for loops within loops"))
    }

    fn read(&mut self, file: usize, source: &Arc<Source>) -> Result<()> {
        check_nesting(source)?;
        let body = hcl::edit::parser::parse_body(&source.text).map_err(|error| {
            Diagnostic::new(format!("invalid HCL: {}", error.message()))
                .at(&Origin::new(source, error.location().offset()))
        })?;
        let at = |span: Option<std::ops::Range<usize>>| Origin::new(source, span.map_or(0, |span| span.start));
        for structure in body {
            let origin = at(structure.span());
            let block = structure.into_block().ok().filter(|block| matches!(block.ident.as_str(), "values" | "locals"));
            let block = block.ok_or_else(|| {
                Diagnostic::new("an HCL values file holds only `values` and `locals` blocks").at(&origin)
            })?;
            let scope = (block.ident.as_str() == "locals").then_some(file);
            for structure in block.body {
                let origin = at(structure.span());
                let attribute = structure.into_attribute().map_err(|_| {
                    Diagnostic::new("a block cannot stand here").at(&origin).hint("write `name = { … }`")
                })?;
                let name = (scope, attribute.key.as_str().to_owned());
                self.all.entry(name).or_default().push(Definition { file, expression: attribute.value.into(), origin });
            }
        }
        Ok(())
    }

    /// The locals of one file, or the values of all.
    fn all_in(&self, scope: Option<usize>) -> Result<Value> {
        let names = self.all.keys().filter(|(file, _)| *file == scope);
        names.map(|name| Ok((name.1.as_str(), self.value(name)?))).collect()
    }

    fn value(&self, name: &Name) -> Result<Value> {
        let shown = format!("{}.{}", if name.0.is_some() { "local" } else { "hv" }, name.1);
        let Some(definitions) = self.all.get(name) else {
            let known = self.all.keys().filter(|(file, _)| *file == name.0).map(|(_, known)| known);
            let error = Diagnostic::new(format!("`{shown}` is not defined"));
            return Err(error.hint("`hv` sees only HCL files, and `local` only its own file").suggest(&name.1, known));
        };
        match self.known.borrow().get(name) {
            Some(Some(value)) => return Ok(value.clone()),
            Some(None) => return Err(Diagnostic::new(format!("`{shown}` depends on itself"))),
            None => {}
        }
        self.known.borrow_mut().insert(name.clone(), None);
        let result = definitions.iter().try_fold(Value::default(), |merged, definition| {
            let value = expression::Scope::new(self, definition.file).evaluate(&definition.expression);
            let value = value.and_then(|value| located(&value, &definition.origin, 0));
            Ok(merge(&merged, &value.map_err(|error| error.at(&definition.origin))?, Rule::Sparse))
        });
        match &result {
            Ok(value) => self.known.borrow_mut().insert(name.clone(), Some(value.clone())),
            Err(_) => self.known.borrow_mut().remove(name),
        };
        result
    }
}

fn located(value: &Value, origin: &Origin, depth: usize) -> Result<Value> {
    if depth > limits::NESTING {
        return Err(Diagnostic::new(format!("this value is nested beyond the limit of {} levels", limits::NESTING)));
    }
    let inner = |item: &Value| located(item, origin, depth + 1);
    let value: Value = match &value.kind {
        Kind::List(items) => items.iter().map(inner).collect::<Result<Vec<_>>>()?.into(),
        Kind::Map(map) => map.iter().map(|(key, item)| Ok((key.clone(), inner(item)?))).collect::<Result<_>>()?,
        scalar => scalar.clone().into(),
    };
    Ok(value.at(origin))
}

/// The parser recurses without a limit of its own.
fn check_nesting(source: &Arc<Source>) -> Result<()> {
    let mut depth = 0_usize;
    for (offset, byte) in source.text.bytes().enumerate() {
        depth =
            if b"([{".contains(&byte) { depth + 1 } else { depth.saturating_sub(usize::from(b")]}".contains(&byte))) };
        if depth > limits::NESTING {
            let message = format!("brackets are nested beyond the limit of {} levels", limits::NESTING);
            return Err(Diagnostic::new(message).at(&Origin::new(source, offset)));
        }
    }
    Ok(())
}
