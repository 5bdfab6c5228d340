//! Addresses as Go's `net/url` splits and joins them. The `url` crate would normalise them.

use percent_encoding::{percent_decode_str, percent_encode_byte};

use crate::diagnostic::{Diagnostic, Result};
use crate::template::functions::{Call, Function, fail, ok};
use crate::template::go::{Data, Dict};

pub(super) const FUNCTIONS: &[Function] =
    &[("urlParse", "s", parse), ("urlJoin", "m", join), ("getHostByName", "s", host_by_name)];

fn unescape(text: &str) -> Result<Vec<u8>> {
    let is_escape = |after: &str| after.get(..2).is_some_and(|pair| pair.bytes().all(|byte| byte.is_ascii_hexdigit()));
    if text.split('%').skip(1).all(is_escape) {
        Ok(percent_decode_str(text).collect())
    } else {
        fail("the address holds a stray `%`")
    }
}

fn escape(bytes: &[u8], kept: &str) -> String {
    let mut out = String::new();
    for &byte in bytes {
        match byte.is_ascii_alphanumeric() || b"-_.~".contains(&byte) || kept.as_bytes().contains(&byte) {
            true => out.push(byte.into()),
            false => out += percent_encode_byte(byte),
        }
    }
    out
}

fn normal_userinfo(userinfo: &str) -> Result<String> {
    if !userinfo.chars().all(|c| c.is_ascii_alphanumeric() || "-._:~!$&'()*+,;=%@".contains(c)) {
        return fail("the user name or password holds a character that must be escaped");
    }
    let parts = userinfo.splitn(2, ':').map(|part| Ok(escape(&unescape(part)?, "$&+,;=")));
    Ok(parts.collect::<Result<Vec<_>>>()?.join(":"))
}

fn host_name(host: &str) -> Result<&str> {
    let (name, port) = host.rsplit_once(':').filter(|_| !host.ends_with(']')).unwrap_or((host, ""));
    if !port.bytes().all(|byte| byte.is_ascii_digit()) || name.contains(|c| " \\^`{|}".contains(c)) {
        return fail("the address has an invalid host or port");
    }
    Ok(name.strip_prefix('[').and_then(|name| name.strip_suffix(']')).unwrap_or(name))
}

fn parse(call: &Call) -> Result<Data> {
    let text = call.text(0);
    let (rest, fragment) = text.split_once('#').unwrap_or((&text, ""));
    if rest.contains(|c: char| c.is_ascii_control()) {
        return fail("the address holds a control character");
    }
    let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
    let is_scheme = |name: &str| {
        name.starts_with(|c: char| c.is_ascii_alphabetic())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || "+-.".contains(c))
    };
    let (scheme, rest) = match rest.split_once(':') {
        Some((scheme, rest)) if is_scheme(scheme) => (scheme, rest),
        Some((first, _)) if !first.contains('/') => return fail("the address has no valid scheme before its `:`"),
        _ => ("", rest),
    };
    let (opaque, authority, path) = match rest.strip_prefix("//") {
        Some(after) if !scheme.is_empty() || !after.starts_with('/') => {
            let (authority, path) = after.split_at(after.find('/').unwrap_or(after.len()));
            ("", authority, path)
        }
        _ if !scheme.is_empty() && !rest.starts_with('/') => (rest, "", ""),
        _ => ("", "", rest),
    };
    let (userinfo, host) = authority.rsplit_once('@').unwrap_or(("", authority));
    let parts: [(&str, Data); 8] = [
        ("scheme", scheme.to_lowercase().into()),
        ("userinfo", normal_userinfo(userinfo)?.into()),
        ("host", unescape(host)?.into()),
        ("hostname", unescape(host_name(host)?)?.into()),
        ("path", unescape(path)?.into()),
        ("query", query.into()),
        ("opaque", opaque.into()),
        ("fragment", unescape(fragment)?.into()),
    ];
    ok(Dict::from_iter(parts))
}

fn join(call: &Call) -> Result<Data> {
    let part = |name: &str| match call.map(0).get(name.as_bytes()) {
        None => Ok(String::new()),
        Some(Data::Str(text)) => Ok(text.text().into_owned()),
        Some(other) => fail(format!("`{name}` must be a string, but is {}", other.type_name())),
    };
    let marked = |before: &str, text: &str, after: &str| {
        if text.is_empty() { String::new() } else { format!("{before}{text}{after}") }
    };
    let (scheme, opaque, host) = (marked("", &part("scheme")?, ":"), part("opaque")?, part("host")?);
    let authority =
        marked("", &normal_userinfo(&part("userinfo")?)?, "@") + &escape(host.as_bytes(), "!$&'()*+,;=:[]<>\"");
    let path = escape(part("path")?.as_bytes(), "$&+,/:;=@");
    let middle = match () {
        _ if !opaque.is_empty() => opaque,
        _ if !host.is_empty() && !path.starts_with('/') => format!("//{authority}{}", marked("/", &path, "")),
        _ if !scheme.is_empty() || !authority.is_empty() => marked("//", &(authority + &path), ""),
        _ if path.split('/').next().is_some_and(|first| first.contains(':')) => format!("./{path}"),
        _ => path,
    };
    let fragment = escape(part("fragment")?.as_bytes(), "$&+,/:;=?@!()*");
    ok([scheme, middle, marked("?", &part("query")?, ""), marked("#", &fragment, "")].concat())
}

fn host_by_name(call: &Call) -> Result<Data> {
    let name = call.text(0);
    let failure = |reason: String| Diagnostic::new(format!("cannot resolve `{name}`: {reason}")).volatile();
    let addresses = call.context.host.addresses(&name).map_err(|error| failure(error.to_string()))?;
    // Sprig picks one at random. The lowest keeps a release from changing on every run.
    ok(addresses.iter().min().ok_or_else(|| failure("it has no address".to_owned()))?.to_string())
}
