//! TensorFlow's tensor bundle: an index, and shards of raw tensors.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::fs::{self, File};
use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};

use prost::Message;
use rustc_hash::FxHashMap;
use tensorlift_ir::{DType, Panels, Tensor, Threads, Type};

use super::slice::{self, Slice, TensorSliceProto};
use super::sorted_table::{self, masked};
use super::weights::{Extent, read_weights};
use crate::limits::MAX_FILE_BYTES;
use crate::literal::unpack_strings;
use crate::proto::TensorShapeProto;
use crate::{DataType, Error, Literal, PartialShape, Result};

#[derive(Message)]
struct BundleHeader {
    #[prost(int32, tag = "1")]
    num_shards: i32,
    #[prost(int32, tag = "2")]
    endianness: i32,
}

#[derive(Message)]
struct BundleEntry {
    #[prost(int32, tag = "1")]
    dtype: i32,
    #[prost(message, required, tag = "2")]
    shape: TensorShapeProto,
    #[prost(int32, tag = "3")]
    shard_id: i32,
    #[prost(uint64, tag = "4")]
    offset: u64,
    #[prost(uint64, tag = "5")]
    size: u64,
    #[prost(fixed32, tag = "6")]
    crc32c: u32,
    #[prost(message, repeated, tag = "7")]
    slices: Vec<TensorSliceProto>,
}

/// What one output of `RestoreV2` asks for.
#[derive(Clone, Debug)]
pub(super) struct SavedTensor {
    pub key: Vec<u8>,
    /// Its `shape_and_slices`, which is empty for the whole tensor.
    pub slice: String,
}

/// Where the bytes of a [`SavedTensor`] are. It need not have been saved in the same slices.
struct Layout {
    ty: Type,
    wanted: Slice,
    pieces: Vec<(Slice, BundleEntry)>,
}

/// The index of a checkpoint.
#[derive(Debug)]
pub(super) struct Checkpoint {
    prefix: PathBuf,
    shards: i32,
    entries: FxHashMap<Vec<u8>, Vec<u8>>,
}

impl Checkpoint {
    /// The shards that hold its tensors, and then the index.
    pub fn files(&self) -> Vec<PathBuf> {
        let tensors = self.entries.iter().filter(|(key, _)| !key.is_empty());
        let entries = tensors.filter_map(|(_, entry)| BundleEntry::decode(&entry[..]).ok());
        let ids: BTreeSet<_> = entries.map(|entry| entry.shard_id).collect();
        let shards = ids.iter().map(|id| format!("data-{id:05}-of-{:05}", self.shards));
        let paths = shards.chain(["index".into()]).map(|x| self.prefix.with_added_extension(x));
        paths.filter(|path| path.exists()).collect()
    }

    pub fn open(prefix: &Path) -> Result<Self> {
        let path = prefix.with_added_extension("index");
        let read = || {
            if fs::metadata(&path)?.len() > MAX_FILE_BYTES {
                return Err(io::Error::other(format!("the file is over {MAX_FILE_BYTES} bytes")));
            }
            let entries: FxHashMap<_, _> = sorted_table::read(&fs::read(&path)?)
                .map_err(|why| io::Error::other(format!("the index is damaged: {why}")))?
                .into_iter()
                .collect();
            let header = entries.get(&[][..]).ok_or(io::Error::other("the index has no header"))?;
            match BundleHeader::decode(&header[..])? {
                BundleHeader { num_shards, endianness: 0 } => {
                    Ok(Self { prefix: prefix.into(), shards: num_shards, entries })
                }
                _ => Err(io::Error::other("big-endian checkpoints are not supported")),
            }
        };
        read().map_err(|error| Error::file(&path, error))
    }

    /// Refuses what [`read`](Self::read) would refuse from the index alone, or as another type.
    pub fn check(&self, saved: &SavedTensor, expected: DataType) -> Result<()> {
        if expected == DataType::String {
            return self
                .string_entry(saved)
                .map(drop)
                .map_err(|why| self.blame(saved, "index", why));
        }
        match self.locate(saved).map_err(|why| self.blame(saved, "index", why))?.ty.dtype {
            held if expected == held.into() => Ok(()),
            held => Err(self.blame(saved, "index", format!("it holds {held}, not {expected}"))),
        }
    }

    /// As [`read`](Self::read), but it may hold strings.
    pub fn read_literal(&self, saved: &SavedTensor) -> Result<Literal> {
        let Ok(entry) = self.string_entry(saved) else {
            return self.read(saved).map(Literal::Dense);
        };
        let shard = self.shard_of(&entry);
        let strings = read_strings(&self.prefix.with_added_extension(&shard), &entry);
        strings.map_err(|why| self.blame(saved, &shard, why))
    }

    pub fn read(&self, saved: &SavedTensor) -> Result<Tensor> {
        Ok(self.read_all(&[saved], |_, _| Vec::new(), Threads::ONE)?.remove(0))
    }

    /// Reads and verifies tensors. `panels` says how to hold the one that has this position and type.
    pub fn read_all(
        &self,
        saved: &[&SavedTensor],
        panels: impl Fn(usize, &Type) -> Vec<Panels>,
        threads: Threads,
    ) -> Result<Vec<Tensor>> {
        let (mut tensors, mut shards) = (BTreeMap::new(), BTreeMap::<_, Vec<_>>::new());
        for (at, &saved) in saved.iter().enumerate() {
            let mut layout = self.locate(saved).map_err(|why| self.blame(saved, "index", why))?;
            if matches!(&layout.pieces[..], [only] if only.0 == layout.wanted) {
                let (entry, panels) = (layout.pieces.remove(0).1, panels(at, &layout.ty));
                let extent = Extent { offset: entry.offset, ty: layout.ty, panels };
                shards.entry(entry.shard_id).or_default().push((at, ((saved, entry), extent)));
            } else {
                tensors.insert(at, self.assemble(saved, layout, threads)?);
            }
        }
        for shard in shards.into_values() {
            let (positions, (entries, extents)): (Vec<_>, (Vec<_>, Vec<_>)) =
                shard.into_iter().unzip();
            tensors
                .extend(positions.into_iter().zip(self.read_shard(&entries, &extents, threads)?));
        }
        Ok(tensors.into_values().collect())
    }

    /// Copies a tensor together from slices, of which one at a time is in memory.
    fn assemble(&self, saved: &SavedTensor, layout: Layout, threads: Threads) -> Result<Tensor> {
        let (Layout { ty, wanted, pieces }, mut outcome) = (layout, Ok(()));
        let dtype = ty.dtype;
        let tensor = Tensor::filled_by(ty, |bytes| {
            bytes.fill(0);
            outcome = pieces.into_iter().try_for_each(|(slice, entry)| {
                let ty = Type { dtype, shape: slice.iter().map(Range::len).collect() };
                let extent = Extent { offset: entry.offset, ty, panels: Vec::new() };
                let from = self.read_shard(&[(saved, entry)], &[extent], threads)?.remove(0);
                slice::copy_shared((&slice, from.bytes()), (&wanted, bytes), dtype.size());
                Ok::<_, Error>(())
            });
        })?;
        outcome.map(|()| tensor)
    }

    /// Reads one or more entries of one shard into their extents.
    fn read_shard(
        &self,
        entries: &[(&SavedTensor, BundleEntry)],
        extents: &[Extent],
        threads: Threads,
    ) -> Result<Vec<Tensor>> {
        let shard = self.shard_of(&entries[0].1);
        let blame = |(at, why): (usize, io::Error)| self.blame(entries[at].0, &shard, why);
        let file = File::open(self.prefix.with_added_extension(&shard));
        let file = file.map_err(|why| blame((0, why)))?;
        for (at, (_, entry)) in entries.iter().enumerate() {
            check_length(&file, entry).map_err(|why| blame((at, why)))?;
        }
        let read = read_weights(&file, extents, true, threads).map_err(blame)?;
        let verified = |(at, (tensor, crc)): (usize, _)| {
            verify(crc, &entries[at].1).map(|()| tensor).map_err(|why| blame((at, why)))
        };
        read.into_iter().enumerate().map(verified).collect()
    }

    fn shard_of(&self, entry: &BundleEntry) -> String {
        format!("data-{:05}-of-{:05}", entry.shard_id, self.shards)
    }

    fn string_entry(&self, saved: &SavedTensor) -> io::Result<BundleEntry> {
        let entry = self.entry(&saved.key)?;
        match DataType::from_code(entry.dtype) {
            DataType::String if entry.slices.is_empty() && saved.slice.is_empty() => Ok(entry),
            DataType::String => Err(io::Error::other("slices of strings are not supported")),
            held => Err(io::Error::other(format!("it holds {held}, not string"))),
        }
    }

    fn blame(&self, saved: &SavedTensor, extension: &str, why: impl Display) -> Error {
        let message = format!("tensor '{}': {why}", saved.key.escape_ascii());
        Error::file(&self.prefix.with_added_extension(extension), message)
    }

    fn entry(&self, key: &[u8]) -> io::Result<BundleEntry> {
        let encoded = self.entries.get(key).ok_or(io::Error::other("not in the checkpoint"))?;
        Ok(BundleEntry::decode(&encoded[..])?)
    }

    fn locate(&self, SavedTensor { key, slice: spec }: &SavedTensor) -> io::Result<Layout> {
        let entry = self.entry(key)?;
        let data_type = DataType::from_code(entry.dtype);
        let Some(dtype) = data_type.dtype() else {
            return Err(io::Error::other(format!("variables of {data_type} are not supported")));
        };
        let damaged = || io::Error::other("its shape does not match its size");
        let shape = PartialShape::from(&entry.shape).concrete().ok_or_else(damaged)?;
        let whole = Type { dtype, shape }.checked().map_err(io::Error::other)?;
        let all: Slice = whole.shape.iter().map(|&size| 0..size).collect();
        let wanted = match spec.as_str() {
            "" => all.clone(),
            _ => TensorSliceProto::parse(spec, &whole.shape)
                .and_then(|slice| slice.within(&whole.shape))
                .ok_or_else(|| io::Error::other(format!("{whole} has no slice '{spec}'")))?,
        };

        let overlap = |stored: &Slice| slice::elements(&slice::intersection(stored, &wanted));
        let mut pieces = Vec::new();
        for proto in &entry.slices {
            let stored = proto.within(&whole.shape).ok_or_else(damaged)?;
            if overlap(&stored) > 0 {
                pieces.push((stored, self.entry(&proto.key(key))?));
            }
        }
        if entry.slices.is_empty() {
            pieces.push((all, entry));
        }
        let covered = pieces.iter().map(|piece| overlap(&piece.0)).fold(0, usize::saturating_add);
        if pieces.iter().any(|(x, entry)| (slice::elements(x) * dtype.size()) as u64 != entry.size)
        {
            return Err(damaged());
        } else if covered != slice::elements(&wanted) {
            return Err(io::Error::other("its slices do not add up to it"));
        }
        let ty = Type { dtype, shape: wanted.iter().map(Range::len).collect() };
        Ok(Layout { ty, wanted, pieces })
    }
}

fn read_strings(path: &Path, entry: &BundleEntry) -> io::Result<Literal> {
    /// The checksum of the lengths, which follows them.
    const GAP: usize = 4;
    let shape = PartialShape::from(&entry.shape).concrete();
    let shape = shape.ok_or(io::Error::other("its shape is damaged"))?;
    let ty = Type { dtype: DType::U8, shape }.checked().map_err(io::Error::other)?;
    let file = File::open(path)?;
    check_length(&file, entry)?;
    let bytes = Type::new(DType::U8, &[entry.size as usize]);
    let extent = Extent { offset: entry.offset, ty: bytes, panels: Vec::new() };
    let packed = read_weights(&file, &[extent], false, Threads::ONE).map_err(|x| x.1)?.remove(0).0;
    let head = unpack_strings(packed.bytes(), ty.elements(), GAP).map_err(io::Error::other)?;
    // The entry's checksum takes each length as four bytes, and not as it is stored.
    let mut summed: Vec<_> = head.iter().flat_map(|x| (x.len() as u32).to_le_bytes()).collect();
    let rest = GAP + head.iter().map(Vec::len).sum::<usize>();
    summed.extend(&packed.bytes()[packed.elements() - rest..]);
    verify(crc32c::crc32c(&summed), entry).map(|()| Literal::Strings { shape: ty.shape, head })
}

/// Comes before any memory is taken for the entry.
fn check_length(file: &File, entry: &BundleEntry) -> io::Result<()> {
    let is_there = entry.offset.saturating_add(entry.size) <= file.metadata()?.len();
    is_there.then_some(()).ok_or_else(|| io::Error::other("the file is cut short"))
}

fn verify(crc: u32, entry: &BundleEntry) -> io::Result<()> {
    let damaged = || io::Error::other("the checksum does not match, so the file is damaged");
    (masked(crc) == entry.crc32c).then_some(()).ok_or_else(damaged)
}
