//! How the version of a release's chart stands among those that are published.

use super::choice::choose;
use super::locate::Location;
use super::published::Wanted;
use super::{ChartRequest, Sources};
use crate::diagnostic::{Diagnostic, Result};
use crate::fetch::web::redacted;
use crate::template::version::Version;

/// Each is spelled as its repository spells it.
#[derive(Clone, Debug, PartialEq)]
pub struct Versions {
    /// What the release would deploy today.
    pub current: String,
    pub newest_in_major: String,
    pub newest: String,
}

impl Sources {
    /// Nothing for a chart without published versions to go by: a local one, one from git, or one by digest alone.
    pub fn versions(&self, request: &ChartRequest) -> Result<Option<Versions>> {
        let look_up = || {
            let Location::Published(wanted) = self.locate(request)? else { return Ok(None) };
            let range = wanted.version.split('@').next().unwrap_or_default().replace('_', "+");
            if wanted.repository.url.starts_with("git+") || wanted.version.starts_with('@') {
                return Ok(None);
            }

            let compare = || Versions::among(&self.offered(&wanted, &range, request)?, &range);
            let versions = self.versions.get((Wanted::clone(&wanted), request.skips_refresh()), compare);
            let url = redacted(&wanted.repository.url);
            versions
                .map(Some)
                .map_err(|error| error.context(format_args!("the versions of `{}` in {url}", wanted.name)))
        };
        look_up().map_err(|error: Diagnostic| error.at(&request.written().origin))
    }

    fn offered(&self, wanted: &Wanted, range: &str, request: &ChartRequest) -> Result<Vec<String>> {
        if wanted.repository.is_registry() {
            return self.tags(wanted, range);
        }
        let cached = request.skips_refresh().then(|| self.index(&wanted.repository, request, true).ok());
        let index = cached.flatten().map_or_else(|| self.index(&wanted.repository, request, false), Ok)?;
        let entries = index.entries.get(&wanted.name).ok_or_else(|| {
            Diagnostic::new("the repository has no such chart").suggest(&wanted.name, index.entries.keys())
        })?;
        Ok(entries.iter().map(|entry| entry.version.clone()).collect())
    }
}

impl Versions {
    fn among(offered: &[String], range: &str) -> Result<Self> {
        // A repository may have dropped the very version that is furthest behind.
        let current = match choose(offered, String::as_str, range) {
            Ok(chosen) => chosen.as_str(),
            Err(_) if Version::parse(range).is_some() => range,
            Err(error) => return Err(error),
        };
        let own = Version::parse(current).ok_or_else(|| Diagnostic::new(format!("`{current}` is not a version")))?;

        let parsed = offered.iter().filter_map(|text| Some((Version::parse(text)?, text.as_str())));
        let counts = |version: &Version| version.prerelease.is_empty() || !own.prerelease.is_empty();
        let mut newer: Vec<_> =
            parsed.filter(|(version, _)| counts(version) && version.compare(&own).is_gt()).collect();
        newer.sort_by(|(a, _), (b, _)| b.compare(a));

        let or_current = |found: Option<&(Version, &str)>| found.map_or(current, |(_, text)| text).to_owned();
        Ok(Self {
            current: current.to_owned(),
            newest_in_major: or_current(newer.iter().find(|(version, _)| version.numbers[0] == own.numbers[0])),
            newest: or_current(newer.first()),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn newer_versions_are_found_by_precedence_and_prereleases_only_from_one() {
        let offered = ["1.0.0", "1.10.0", "1.9.0", "v2.0.0", "3.0.0-rc.1", "3.0.0-rc.2", "nightly"].map(String::from);
        for (range, want) in [
            ("1.0.0", "1.0.0 1.10.0 v2.0.0"),
            ("~1.9", "1.9.0 1.10.0 v2.0.0"),
            ("2.0.0", "v2.0.0 v2.0.0 v2.0.0"),
            ("", "v2.0.0 v2.0.0 v2.0.0"),
            ("0.5.0", "0.5.0 0.5.0 v2.0.0"),
            ("3.0.0-rc.1", "3.0.0-rc.1 3.0.0-rc.2 3.0.0-rc.2"),
        ] {
            let Versions { current, newest_in_major, newest } = Versions::among(&offered, range).unwrap();
            assert_eq!([current, newest_in_major, newest].join(" "), want, "{range}");
        }
        assert!(Versions::among(&offered, "^7").is_err());
    }
}
