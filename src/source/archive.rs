//! Packs and unpacks `.tgz` archives in memory, so that no entry ever reaches the disk unchecked.

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::sync::Arc;

use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;

use crate::diagnostic::{Diagnostic, Result};

/// Bytes in a chart with its subcharts, packed or not.
pub(super) const LARGEST: u64 = 256 << 20;

/// Contents by relative path.
pub(super) type Files = BTreeMap<String, Arc<[u8]>>;

pub(super) fn is_archive(bytes: &[u8]) -> bool {
    bytes.starts_with(&[0x1f, 0x8b])
}

/// The files of a chart archive, without their top folder.
pub(super) fn unpack_chart(bytes: &[u8], budget: &mut u64) -> Result<Files> {
    let inside = |(path, content): (String, _)| Some((path.split_once('/')?.1.to_owned(), content));
    Ok(unpack(bytes, budget)?.into_iter().filter_map(inside).collect())
}

/// The regular files of an archive. What it expands to is taken from `budget`.
pub(super) fn unpack(bytes: &[u8], budget: &mut u64) -> Result<Files> {
    if !is_archive(bytes) {
        return Err(Diagnostic::new("it is not a .tgz archive"));
    }
    let mut archive = tar::Archive::new(GzDecoder::new(bytes).take(*budget));
    let files = read_entries(&mut archive);
    *budget = archive.into_inner().limit();
    if *budget == 0 {
        return Err(Diagnostic::new(format!("the archive expands to more than the limit of {} MiB", LARGEST >> 20)));
    }
    files.map_err(|error| Diagnostic::new(format!("the archive is invalid: {error}")))
}

fn read_entries(archive: &mut tar::Archive<impl Read>) -> io::Result<Files> {
    let mut files = Files::new();
    for entry in archive.entries()? {
        let mut entry = entry?;
        // Archives that were made on Windows may have backslashes.
        let name = String::from_utf8_lossy(&entry.path_bytes()).replace('\\', "/");
        let parts: Vec<&str> = name.split('/').filter(|part| !matches!(*part, "" | ".")).collect();
        if name.starts_with('/') || parts.contains(&"..") {
            return Err(io::Error::other(format!("its entry `{name}` leads out of it")));
        }
        if entry.header().entry_type().is_file() {
            let mut content = Vec::new();
            entry.read_to_end(&mut content)?;
            files.insert(parts.join("/"), content.into());
        }
    }
    Ok(files)
}

/// The same files always give the same bytes.
pub(super) fn pack(top: &str, files: &Files) -> Result<Vec<u8>> {
    let write = || {
        let mut builder = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::fast()));
        for (path, content) in files {
            let mut header = tar::Header::new_gnu();
            header.set_size(content.len() as u64);
            header.set_mode(0o644);
            builder.append_data(&mut header, format!("{top}/{path}"), &**content)?;
        }
        builder.into_inner()?.finish()
    };
    write().map_err(|error| Diagnostic::new(format!("cannot pack the chart `{top}`: {error}")))
}
