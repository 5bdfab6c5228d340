//! What the stores share: the machine, the web, and what has been fetched.

use std::sync::Arc;

use super::parse_map;
use super::reference::Reference;
use crate::diagnostic::{Diagnostic, Result};
use crate::fetch::Outside;
use crate::fetch::web::Web;
use crate::memo::Memo;
use crate::value::Value;

pub(super) struct Client {
    pub outside: Outside,
    pub web: Arc<Web>,
    /// What the stores gave, by where it came from.
    pub fetched: Memo<String, Value>,
}

impl Client {
    pub fn new(outside: Outside) -> Self {
        Self { web: Arc::new(Web::new(outside.clone())), outside, fetched: Memo::default() }
    }

    pub fn forget(&self) {
        self.fetched.forget();
        self.web.forget();
    }

    pub fn needed_variable(&self, name: &str) -> Result<&str> {
        self.outside.variable(name).ok_or_else(|| Diagnostic::new(format!("the variable {name} is not set")))
    }

    /// The text at `location`, or with a fragment a part of the map that it spells. Each step is done once.
    pub fn whole_or_part(
        &self,
        reference: &Reference,
        location: &str,
        fetch: impl FnOnce() -> Result<Value>,
    ) -> Result<Value> {
        let text = self.fetched.get(reference.cache_key("text", location), fetch)?;
        if reference.fragment.is_empty() {
            return Ok(text);
        }
        reference.select(&self.fetched.get(reference.cache_key("map", location), || parse_map(&text))?)
    }
}
