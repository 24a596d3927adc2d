//! Reads protobuf's wire format from a stream, so that a large file is never in memory whole.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::ops::Range;

use prost::encoding::encode_varint;
use tensorlift_ir::{DType, Tensor, Type};

use crate::limits::MAX_FILE_BYTES;

/// Reads a base-128 integer.
pub(super) fn varint(reader: &mut impl Read) -> io::Result<u64> {
    let mut value = 0;
    for shift in (0..64).step_by(7) {
        let mut byte = [0];
        reader.read_exact(&mut byte)?;
        value |= u64::from(byte[0] & 0x7f) << shift;
        if byte[0] < 0x80 {
            return Ok(value);
        }
    }
    Err(io::Error::other("an integer is too long"))
}

/// The number and length of the next field that holds a message. Other fields are skipped.
pub(super) fn next_message(reader: &mut impl BufRead) -> io::Result<Option<(u64, u64)>> {
    while !reader.fill_buf()?.is_empty() {
        let key = varint(reader)?;
        if let Some(length) = copy_scalar(reader, key, &mut Vec::new())? {
            return Ok(Some((key >> 3, length)));
        }
    }
    Ok(None)
}

/// Copies the number that follows a key, or else gives the length of the bytes that do.
fn copy_scalar(reader: &mut impl Read, key: u64, copy: &mut Vec<u8>) -> io::Result<Option<u64>> {
    match (key >> 3, key & 7) {
        (1.., 0) => encode_varint(varint(reader)?, copy),
        (1.., 1) => copy_bytes(reader, 8, copy)?,
        (1.., 5) => copy_bytes(reader, 4, copy)?,
        (1.., 2) => return varint(reader).map(Some),
        _ => return Err(io::Error::other("a field has no valid key")),
    }
    Ok(None)
}

fn copy_bytes(reader: &mut impl Read, length: u64, copy: &mut Vec<u8>) -> io::Result<()> {
    let copied = reader.take(length).read_to_end(copy)?;
    if copied as u64 == length { Ok(()) } else { Err(cut_short()) }
}

/// Reads the message that ends at `end`, but not the bytes that the field numbers of `path` lead to.
/// Their place in the file goes into `skipped`, and its start stands in for them.
pub(super) fn read_skipping(
    reader: &mut BufReader<&File>,
    end: u64,
    path: &[u64],
    skipped: &mut Vec<Range<u64>>,
) -> io::Result<Vec<u8>> {
    let mut message = Vec::new();
    while reader.stream_position()? < end {
        let key = varint(reader)?;
        encode_varint(key, &mut message);
        let Some(length) = copy_scalar(reader, key, &mut message)? else { continue };
        let start = reader.stream_position()?;
        let field = start..start.checked_add(length).filter(|&x| x <= end).ok_or_else(cut_short)?;
        let mut contents = Vec::new();
        match path.strip_prefix(&[key >> 3]) {
            None => copy_bytes(reader, length, &mut contents)?,
            Some([]) => {
                reader.seek(SeekFrom::Start(field.end))?;
                contents.extend(start.to_le_bytes());
                skipped.push(field);
            }
            Some(rest) => contents = read_skipping(reader, field.end, rest, skipped)?,
        }
        encode_varint(contents.len() as u64, &mut message);
        message.extend(contents);
    }
    if reader.stream_position()? == end { Ok(message) } else { Err(cut_short()) }
}

pub(super) fn cut_short() -> io::Error {
    io::Error::other("it ends in the middle of a field")
}

/// Bytes in a tensor's memory, which has huge pages, is recycled, and can become a weight's.
#[derive(Clone)]
pub(super) struct Buffer(pub Tensor);

impl AsRef<[u8]> for Buffer {
    fn as_ref(&self) -> &[u8] {
        self.0.bytes()
    }
}

/// A damaged length only reserves addresses.
pub(super) fn read_bytes(reader: &mut impl Read, length: u64) -> io::Result<Buffer> {
    if length > MAX_FILE_BYTES {
        return Err(cut_short());
    }
    let (ty, mut outcome) = (Type::new(DType::U8, &[length as usize]), Ok(()));
    let buffer = Tensor::filled_by(ty, |bytes| outcome = reader.read_exact(bytes));
    match outcome {
        Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Err(cut_short()),
        _ => outcome.and(buffer.map(Buffer).map_err(io::Error::other)),
    }
}
