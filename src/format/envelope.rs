//! The file's header and checksums, which distinguish foreign, truncated, corrupted and newer
//! files.

use std::cmp::Ordering;

use super::damaged;
use crate::{Error, Result};

const MAGIC: &[u8; 8] = b"forestrs";
const VERSION: u32 = 2;
/// Version 2 only adds to the description, so one reader serves both.
const FIRST_VERSION: u64 = 1;
/// The header holds the magic bytes, the version, the file's length, and a checksum of those three.
const HEADER_LEN: usize = 24;
const CHECKSUM_LEN: usize = 4;

/// Makes a file from a header, the body that `write_body` appends, and the body's checksum.
pub(super) fn seal(write_body: impl FnOnce(&mut Vec<u8>)) -> Vec<u8> {
    let mut bytes = vec![0; HEADER_LEN];
    write_body(&mut bytes);
    let length = (bytes.len() + CHECKSUM_LEN) as u64;
    let fields = [&MAGIC[..], &VERSION.to_le_bytes(), &length.to_le_bytes()].concat();
    bytes[..HEADER_LEN].copy_from_slice(&[&fields[..], &checksum(&fields)].concat());
    bytes.extend(checksum(&bytes[HEADER_LEN..]));
    bytes
}

/// Validates the header and the checksums, and returns the body.
pub(super) fn open(bytes: &[u8]) -> Result<&[u8]> {
    let truncated = || Error::Format(format!("it is cut short, at {} bytes", bytes.len()));
    if !MAGIC.iter().zip(bytes).all(|(a, b)| a == b) {
        return Err(Error::Format("it is not a forestrs model, or its start is damaged".into()));
    }
    let (header, rest) = bytes.split_at_checked(HEADER_LEN).ok_or_else(truncated)?;
    let little_endian =
        |bytes: &[u8]| bytes.iter().rfold(0, |sum, &byte| sum << 8 | u64::from(byte));
    let fields = strip_checksum(header)?;
    let (version, length) = (little_endian(&fields[8..12]), little_endian(&fields[12..]));
    match (version.cmp(&VERSION.into()), length.cmp(&(bytes.len() as u64))) {
        (Ordering::Greater, _) => Err(Error::Format(format!(
            "its format version, {version}, is newer than this forestrs reads; upgrade forestrs"
        ))),
        _ if version < FIRST_VERSION => Err(damaged("no such version")),
        (_, Ordering::Greater) => Err(truncated()),
        (_, Ordering::Less) => Err(damaged("other bytes follow it")),
        _ => strip_checksum(rest),
    }
}

fn checksum(bytes: &[u8]) -> [u8; CHECKSUM_LEN] {
    crc32fast::hash(bytes).to_le_bytes()
}

/// Verifies the checksum at the end of `bytes`, and returns what precedes it.
fn strip_checksum(bytes: &[u8]) -> Result<&[u8]> {
    let parts = bytes.split_last_chunk().filter(|(content, sum)| checksum(content) == **sum);
    Ok(parts.ok_or_else(|| damaged("the checksum shows that it was altered"))?.0)
}
