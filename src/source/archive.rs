//! Packs and unpacks archives in memory, so that no entry ever reaches the disk unchecked.

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::path::Path;
use std::sync::Arc;

use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;

use crate::diagnostic::{Diagnostic, Result};

/// Bytes in a chart with its subcharts, packed or not.
pub(super) const LARGEST: u64 = 256 << 20;
/// So much room is made for an entry on its header's word.
const LARGEST_ON_TRUST: u64 = 5 << 20;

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

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Format {
    Tar,
    TarGz,
    TarBz2,
    TarXz,
    TarZst,
    Zip,
}

impl Format {
    /// By the endings that go-getter knows.
    pub fn of_name(name: &str) -> Option<Self> {
        let endings: [(Self, &[&str]); 6] = [
            (Self::Tar, &[".tar"]),
            (Self::TarGz, &[".tar.gz", ".tgz"]),
            (Self::TarBz2, &[".tar.bz2", ".tbz2"]),
            (Self::TarXz, &[".tar.xz", ".txz"]),
            (Self::TarZst, &[".tar.zst", ".tzst"]),
            (Self::Zip, &[".zip"]),
        ];
        endings.into_iter().find(|(_, all)| all.iter().any(|ending| name.ends_with(ending))).map(|(format, _)| format)
    }
}

/// The regular files of a `.tgz` archive. What it expands to is taken from `budget`.
pub(super) fn unpack(bytes: &[u8], budget: &mut u64) -> Result<Files> {
    if !is_archive(bytes) {
        return Err(Diagnostic::new("it is not a .tgz archive"));
    }
    unpack_as(Format::TarGz, bytes, budget)
}

pub(super) fn unpack_as(format: Format, bytes: &[u8], budget: &mut u64) -> Result<Files> {
    let files = match format {
        Format::Tar => read_tar(bytes, budget),
        Format::TarGz => read_tar(GzDecoder::new(bytes), budget),
        Format::TarBz2 => read_tar(bzip2::read::MultiBzDecoder::new(bytes), budget),
        Format::TarXz => read_tar(lzma_rust2::XzReader::new(bytes, true), budget),
        Format::TarZst => ruzstd::decoding::StreamingDecoder::new(bytes)
            .map_err(io::Error::other)
            .and_then(|tar| read_tar(tar, budget)),
        Format::Zip => read_zip(bytes, budget),
    };
    if *budget == 0 {
        return Err(Diagnostic::new(format!("the archive expands to more than the limit of {} MiB", LARGEST >> 20)));
    }
    files.map_err(|error| Diagnostic::new(format!("the archive is invalid: {error}")))
}

fn read_tar(content: impl Read, budget: &mut u64) -> io::Result<Files> {
    let mut archive = tar::Archive::new(content.take(*budget));
    let files = read_entries(&mut archive);
    *budget = archive.into_inner().limit();
    files
}

fn read_entries(archive: &mut tar::Archive<impl Read>) -> io::Result<Files> {
    let mut files = Files::new();
    for entry in archive.entries()? {
        let mut entry = entry?;
        let path = path_within(&entry.path_bytes())?;
        if entry.header().entry_type().is_file() {
            let mut content = Vec::with_capacity(entry.size().min(LARGEST_ON_TRUST) as usize);
            entry.read_to_end(&mut content)?;
            files.insert(path, content.into());
        }
    }
    Ok(files)
}

fn read_zip(bytes: &[u8], budget: &mut u64) -> io::Result<Files> {
    let mut archive = zip::ZipArchive::new(io::Cursor::new(bytes))?;
    let mut files = Files::new();
    for index in 0..archive.len() {
        let entry = archive.by_index(index)?;
        let path = path_within(entry.name_raw())?;
        if entry.is_file() {
            let mut content = Vec::new();
            *budget -= entry.take(*budget).read_to_end(&mut content)? as u64;
            files.insert(path, content.into());
        }
    }
    Ok(files)
}

fn path_within(name: &[u8]) -> io::Result<String> {
    // Archives that were made on Windows may have backslashes.
    let name = String::from_utf8_lossy(name).replace('\\', "/");
    // A first `.` is the top folder of a chart that was packed from within.
    let counts = |(place, part): &(usize, &str)| !part.is_empty() && (*part != "." || *place == 0);
    let parts: Vec<&str> = name.split('/').enumerate().filter(counts).map(|(_, part)| part).collect();
    if name.starts_with('/') || parts.contains(&"..") {
        return Err(io::Error::other(format!("its entry `{name}` leads out of it")));
    }
    Ok(parts.join("/"))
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

/// A folder as git has made it, with its links, its programs and its empty folders.
pub(super) fn pack_checkout(folder: &Path) -> io::Result<Vec<u8>> {
    let mut builder = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::fast()));
    builder.follow_symlinks(false);
    builder.append_dir_all(".", folder)?;
    builder.into_inner()?.finish()
}

/// Only for what [`pack_checkout`] gave.
pub(super) fn unpack_checkout(bytes: &[u8], folder: &Path) -> io::Result<()> {
    tar::Archive::new(GzDecoder::new(bytes)).unpack(folder)
}
