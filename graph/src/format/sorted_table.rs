//! LevelDB's table format, in which TensorFlow writes the index of a checkpoint.
//!
//! A footer locates an index block, whose values locate the data blocks. A block holds entries whose
//! keys share a prefix with the one before, then restart points, and is followed by a checksum.

use std::io::{Error, Result};

use super::wire::varint;

const FOOTER_BYTES: usize = 48;
const MAGIC: u64 = 0xdb47_7524_8b80_fb57;

/// The values of the byte that follows a block.
const UNCOMPRESSED: u8 = 0;
const SNAPPY: u8 = 1;

/// Shared prefixes could expand a small file without bound. TensorFlow restarts every 16 keys.
const MAX_EXPANSION: usize = 64;

type Entries = Vec<(Vec<u8>, Vec<u8>)>;

/// Every key and value.
pub(super) fn read(file: &[u8]) -> Result<Entries> {
    let footer = file.last_chunk::<FOOTER_BYTES>().filter(|x| x.ends_with(&MAGIC.to_le_bytes()));
    let mut footer = &footer.ok_or(Error::other("it has no footer"))?[..];
    let _meta_index = (varint(&mut footer)?, varint(&mut footer)?);
    let mut budget = file.len() * MAX_EXPANSION;
    let mut entries = Vec::new();
    for (_, location) in block(file, footer, &mut budget)? {
        entries.extend(block(file, &location, &mut budget)?);
    }
    Ok(entries)
}

/// CRC-32C, rotated and offset as LevelDB stores it.
pub(super) fn masked(crc: u32) -> u32 {
    crc.rotate_right(15).wrapping_add(0xa282_ead8)
}

fn block(file: &[u8], mut location: &[u8], budget: &mut usize) -> Result<Entries> {
    let short = || Error::other("a block is cut short");
    let mut spend = |bytes: usize| {
        *budget = budget.checked_sub(bytes).ok_or(Error::other("it expands too far"))?;
        Ok::<_, Error>(())
    };
    let (offset, size) = (varint(&mut location)? as usize, varint(&mut location)? as usize);
    let stored = file.get(offset..).and_then(|rest| rest.get(..size.checked_add(5)?));
    let (summed, crc) = stored.and_then(<[u8]>::split_last_chunk).ok_or_else(short)?;
    spend(summed.len())?;
    if masked(crc32c::crc32c(summed)) != u32::from_le_bytes(*crc) {
        return Err(Error::other("a checksum does not match"));
    }
    let contents = match summed {
        [plain @ .., UNCOMPRESSED] => plain,
        [packed @ .., SNAPPY] => {
            spend(snap::raw::decompress_len(packed)?)?;
            &snap::raw::Decoder::new().decompress_vec(packed)?
        }
        _ => return Err(Error::other("a block has an unknown compression")),
    };
    let (contents, restarts) = contents.split_last_chunk().ok_or_else(short)?;
    let end = contents.len().checked_sub(4 * u32::from_le_bytes(*restarts) as usize);
    let mut rest = &contents[..end.ok_or_else(short)?];

    let (mut entries, mut key) = (Vec::new(), Vec::new());
    while !rest.is_empty() {
        let [shared, added, length] = [varint(&mut rest)?, varint(&mut rest)?, varint(&mut rest)?];
        key.truncate(shared as usize);
        key.extend(rest.split_off(..added as usize).ok_or_else(short)?);
        spend(key.len())?;
        entries.push((key.clone(), rest.split_off(..length as usize).ok_or_else(short)?.to_vec()));
    }
    Ok(entries)
}
