//! The header and checksums, which tell a foreign, cut, altered or newer file apart.

use std::cmp::Ordering;

use super::damaged;
use crate::{Error, Result};

const MAGIC: &[u8; 8] = b"forestrs";
const VERSION: u32 = 2;
/// Version 2 only adds to the description, so one reader serves both.
const FIRST_VERSION: u64 = 1;
/// The magic, the version, the file's length, and a checksum of those.
const HEADER: usize = 24;
const CHECKSUM: usize = 4;

pub(super) fn seal(write_body: impl FnOnce(&mut Vec<u8>)) -> Vec<u8> {
    let mut bytes = vec![0; HEADER];
    write_body(&mut bytes);
    let length = (bytes.len() + CHECKSUM) as u64;
    let fields = [&MAGIC[..], &VERSION.to_le_bytes(), &length.to_le_bytes()].concat();
    bytes[..HEADER].copy_from_slice(&[&fields[..], &checksum(&fields)].concat());
    bytes.extend(checksum(&bytes[HEADER..]));
    bytes
}

/// The body.
pub(super) fn open(bytes: &[u8]) -> Result<&[u8]> {
    let cut_short = || Error::Format(format!("it is cut short, at {} bytes", bytes.len()));
    if !MAGIC.iter().zip(bytes).all(|(a, b)| a == b) {
        return Err(Error::Format("it is not a forestrs model, or its start is damaged".into()));
    }
    let (header, rest) = bytes.split_at_checked(HEADER).ok_or_else(cut_short)?;
    let number = |bytes: &[u8]| bytes.iter().rfold(0, |sum, &byte| sum << 8 | u64::from(byte));
    let fields = checked(header)?;
    let (version, length) = (number(&fields[8..12]), number(&fields[12..]));
    match (version.cmp(&VERSION.into()), length.cmp(&(bytes.len() as u64))) {
        (Ordering::Greater, _) => Err(Error::Format(format!(
            "its format version, {version}, is newer than this forestrs reads; upgrade forestrs"
        ))),
        _ if version < FIRST_VERSION => Err(damaged("no such version")),
        (_, Ordering::Greater) => Err(cut_short()),
        (_, Ordering::Less) => Err(damaged("other bytes follow it")),
        _ => checked(rest),
    }
}

fn checksum(bytes: &[u8]) -> [u8; CHECKSUM] {
    crc32fast::hash(bytes).to_le_bytes()
}

fn checked(bytes: &[u8]) -> Result<&[u8]> {
    let parts = bytes.split_last_chunk().filter(|(content, sum)| checksum(content) == **sum);
    Ok(parts.ok_or_else(|| damaged("the checksum shows that it was altered"))?.0)
}
