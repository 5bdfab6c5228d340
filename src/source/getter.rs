//! go-getter's `https::URL@PATH` and `s3::URL@PATH`, where the address is that of a folder or of an archive.

use std::path::{Path, PathBuf};

use super::Sources;
use super::address::Within;
use super::archive::{self, Format, LARGEST};
use super::checksum::Checksum;
use super::folder::write_folder;
use super::repository::Repository;
use crate::diagnostic::{Diagnostic, Result};
use crate::fetch::read;
use crate::fetch::web::{parse_url, redacted};

/// These speak to go-getter or to helmfile, and do not reach the server, whose signature of a query they would break.
const OWN_PARAMETERS: [&str; 3] = ["archive", "checksum", "cache"];

impl Sources {
    pub(super) fn path_in_download(&self, address: &str, rest: &str) -> Result<Option<PathBuf>> {
        let place = Within::parse(rest)?;
        let base = if address.starts_with("s3::") { format!("s3::{}", place.url) } else { place.url.clone() };
        let pairs = rest.split_once('?').into_iter().flat_map(|(_, query)| query.split('&'));
        let passed: Vec<&str> =
            pairs.filter(|pair| !OWN_PARAMETERS.contains(&pair.split('=').next().unwrap_or(pair))).collect();
        let query = if passed.is_empty() { String::new() } else { format!("?{}", passed.join("&")) };
        let checksum = place.parameter("checksum");

        let format = match place.parameter("archive") {
            None => Format::of_name(&base),
            Some(off) if matches!(&*off.to_lowercase(), "false" | "f" | "0") => None,
            Some(name) => Some(Format::of_name(&format!(".{name}")).ok_or_else(|| {
                Diagnostic::new(format!("`archive={name}` is unknown"))
                    .hint("use zip, tar, tar.gz, tar.bz2, tar.xz or tar.zst")
            })?),
        };
        // A whole .tgz is a packed chart.
        let Some(format) = format.filter(|format| !place.path.is_empty() || *format != Format::TarGz) else {
            let whole = format!("{base}/{}", place.path);
            return self.checked_file(&format!("{}{query}", whole.trim_end_matches('/')), checksum);
        };

        let key = format!("unpacked {base}{query} {format:?} {checksum:?}");
        let folder = self.download_once(key, format!("{}@", redacted(&base)), || {
            let Some(file) = self.checked_file(&format!("{base}{query}"), checksum)? else { return Ok(None) };
            let files = archive::unpack_as(format, &read(&file)?, &mut { LARGEST });
            let folder = self.store.private_folder()?;
            write_folder(&folder, &files.map_err(|error| error.context(redacted(&base)))?).map(|()| Some(folder))
        })?;
        folder.map(|folder| place_in(&folder, &place.path)).transpose()
    }

    fn checked_file(&self, address: &str, checksum: Option<&str>) -> Result<Option<PathBuf>> {
        let name = redacted(address);
        let checksum = checksum.map(|text| self.checksum(text, &name)).transpose()?;
        let file = self.single_file(address, &self.with_netrc(address))?;
        if let Some((file, checksum)) = file.as_ref().zip(checksum) {
            checksum.check(&name, &read(file)?)?;
        }
        Ok(file)
    }

    fn checksum(&self, text: &str, address: &str) -> Result<Checksum> {
        let Some(list) = text.strip_prefix("file:") else { return Checksum::parse(text) };
        let file = match list.contains("://") && !list.starts_with("file://") {
            true => self.single_file(list, &self.with_netrc(list))?,
            false => Some(self.outside.surroundings.folder.join(list.trim_start_matches("file://"))),
        };
        let content = file.map(|file| read(&file)).transpose()?.unwrap_or_default();
        Checksum::listed(&String::from_utf8_lossy(&content), address)
            .ok_or_else(|| Diagnostic::new(format!("{} has no checksum for {address}", redacted(list))))
    }

    /// A way to the server of `address`, with the login that `~/.netrc` has for it.
    fn with_netrc(&self, address: &str) -> Repository {
        let moved = self.outside.variable("NETRC").map(|path| self.outside.surroundings.folder.join(path));
        let netrc = moved.or_else(|| self.outside.home(".netrc")).and_then(|path| std::fs::read_to_string(path).ok());
        let url = parse_url(address).ok().filter(|url| url.username().is_empty());
        let login = netrc
            .zip(url)
            .and_then(|(netrc, url)| netrc_login(&netrc, &url[url::Position::BeforeHost..url::Position::AfterPort]));
        Repository { url: address.to_owned(), login, ..Repository::default() }
    }
}

/// A `*` stands for the one folder that matches, such as the top folder of a release archive.
fn place_in(folder: &Path, path: &str) -> Result<PathBuf> {
    let (pattern, rest) = path.split_once('/').unwrap_or((path, ""));
    let Some(pattern) = glob::Pattern::new(pattern).ok().filter(|_| pattern.contains('*')) else {
        return Ok(folder.join(path));
    };
    let mut names = super::cache::names_in(folder)?;
    names.retain(|name| pattern.matches(name));
    match &names[..] {
        [name] => Ok(crate::state::clean(&folder.join(name).join(rest))),
        _ => Err(Diagnostic::new(format!("`{pattern}` matches {} entries of the archive, not one", names.len()))),
    }
}

fn netrc_login(netrc: &str, host: &str) -> Option<(String, String)> {
    let lines = netrc.lines().filter(|line| !line.trim_start().starts_with('#'));
    let mut words = lines.flat_map(str::split_whitespace);
    // A default entry has no name.
    let mut entries: Vec<(Option<&str>, (String, String))> = Vec::new();
    while let Some(word) = words.next() {
        match (word, entries.last_mut()) {
            ("default", _) => entries.push(Default::default()),
            ("machine", _) => entries.push((Some(words.next()?), Default::default())),
            ("login", Some((_, login))) => words.next()?.clone_into(&mut login.0),
            ("password", Some((_, login))) => words.next()?.clone_into(&mut login.1),
            _ => {}
        }
    }
    let named = |wanted| entries.iter().find(|(name, _)| *name == wanted).map(|(_, login)| login.clone());
    named(Some(host)).or_else(|| named(None))
}
