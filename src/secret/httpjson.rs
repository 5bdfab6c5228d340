//! A value in a JSON document on the web, chosen by XPath.

use sxd_document::dom::Element;
use sxd_xpath::nodeset::Node;

use super::Client;
use super::reference::Reference;
use crate::diagnostic::{Diagnostic, Result};
use crate::fetch::web::{Request, parse_url};
use crate::value::{Kind, Value};

/// Bounds the recursion of the XPath parser.
const LONGEST_QUERY: usize = 1000;
/// The element that stands for an item of a list. No query can name it.
const ITEM: &str = "list item";

pub(super) fn get(client: &Client, reference: &Reference) -> Result<Value> {
    let written = reference.address.split_once("://").and_then(|(_, rest)| rest.split_once("#/"));
    let Some((location, query)) = written.filter(|(_, query)| query.len() <= LONGEST_QUERY) else {
        return Err(Diagnostic::new("it needs an XPath query").hint("end it as in `#///items/*[1]/name`"));
    };
    let is_set = |name| reference.parameter(name) == Some("true");
    let mut url = parse_url(&format!("{}://{location}", if is_set("insecure") { "http" } else { "https" }))?;
    let kept: Vec<_> =
        url.query_pairs().into_owned().filter(|(name, _)| name != "insecure" && name != "floatAsInt").collect();
    url.set_query(None);
    if !kept.is_empty() {
        url.query_pairs_mut().extend_pairs(kept);
    }
    let document = client.fetched.get(url.to_string(), || {
        let json = serde_json::from_slice::<serde_json::Value>(&client.web.bytes(&Request::get(url))?);
        Ok((&json.map_err(|error| Diagnostic::new(format!("the reply is not JSON: {error}")))?).into())
    })?;
    let text = select(&document, query)?;
    if !is_set("floatAsInt") {
        return Ok(text.into());
    }
    let number: f64 =
        text.parse().map_err(|_| Diagnostic::new("`floatAsInt` is set, but the value is not a number"))?;
    Ok(format!("{number:.0}").into())
}

/// The text of the first match. A list of scalars is joined by commas.
fn select(json: &Value, query: &str) -> Result<String> {
    let package = sxd_document::Package::new();
    let document = package.as_document();
    let top = document.create_element("top");
    fill(top, json);
    // XML has one element under its root, and JSON may have many. So queries start at that element.
    document.root().append_child(top);
    let query = if query.starts_with('/') { format!(".{query}") } else { query.to_owned() };
    let invalid = |error: &dyn std::fmt::Display| Diagnostic::new(format!("the XPath query is invalid: {error}"));
    let path = sxd_xpath::Factory::new()
        .build(&query)
        .map_err(|error| invalid(&error))?
        .ok_or_else(|| invalid(&"it is empty"))?;
    let found = match path.evaluate(&sxd_xpath::Context::new(), top).map_err(|error| invalid(&error))? {
        sxd_xpath::Value::Nodeset(nodes) => {
            nodes.document_order_first().ok_or_else(|| Diagnostic::new("the query matches nothing"))?
        }
        other => return Ok(other.into_string()),
    };
    let members = || found.children().into_iter().filter_map(|child| child.element());
    let is_plain_item = |member: Element| {
        member.name().local_part() == ITEM && member.children().iter().all(|child| child.element().is_none())
    };
    match members().next() {
        None if found.children().is_empty() && found.text().is_none() => {
            Err(Diagnostic::new("the query matches null or an empty collection"))
        }
        None => Ok(found.string_value()),
        _ if members().all(is_plain_item) => {
            Ok(members().map(|member| Node::from(member).string_value()).collect::<Vec<_>>().join(","))
        }
        _ => {
            Err(Diagnostic::new("the query matches a map, or a list of more than scalars")
                .hint("extend it to one value"))
        }
    }
}

fn fill(element: Element, value: &Value) {
    let add = |name: &str, member: &Value| {
        let child = element.document().create_element(name);
        element.append_child(child);
        fill(child, member);
    };
    match &value.kind {
        Kind::Null => {}
        Kind::List(items) => items.iter().for_each(|item| add(ITEM, item)),
        Kind::Map(map) => map.iter().for_each(|(key, item)| add(key.as_str(), item)),
        // Go reads every JSON number as a float.
        Kind::Int(number) => _ = element.set_text(&crate::value::format_float(*number as f64)),
        _ => _ = element.set_text(&value.text().unwrap_or_default()),
    }
}
