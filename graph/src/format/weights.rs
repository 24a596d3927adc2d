//! Reads, verifies and packs weights in one parallel pass.
//!
//! Each thread takes a few rows at a time through its cache, so a weight crosses main memory once.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use tensorlift_ir::{Band, DType, Panels, Tensor, Threads, Type};

/// The bytes of one task, and of one read, which stay in L2.
const TASK_BYTES: usize = 4 << 20;
const READ_BYTES: usize = 128 << 10;

/// Fewer rows at a time would scatter single cache lines over the panels.
const MIN_ROWS: usize = 16;

/// Less is read before a parked thread could help.
const SHARE_FROM_BYTES: usize = 1 << 20;

/// How a load treats weights.
#[derive(Clone, Copy)]
pub struct Loader<'a> {
    /// The threads that read them.
    pub threads: Threads<'a>,
    /// How to hold a matrix or a filter that only products read. No panels mean row-major.
    pub panels_for: &'a dyn Fn(&Type) -> Vec<Panels>,
}

impl Loader<'_> {
    /// Row-major weights, read by the calling thread.
    pub const PLAIN: Self = Self { threads: Threads::ONE, panels_for: &|_| Vec::new() };
}

/// A row-major tensor in a file, and the panels to hold it in.
pub(super) struct Extent {
    pub offset: u64,
    pub ty: Type,
    pub panels: Vec<Panels>,
}

/// A run of a file's bytes that one thread reads.
struct Task<'a> {
    extent: usize,
    offset: u64,
    target: Target<'a>,
    /// Its CRC-32C.
    outcome: io::Result<u32>,
}

enum Target<'a> {
    Bytes(&'a mut [u8]),
    Band(Band<'a>),
}

/// Each tensor, with the CRC-32C of its bytes if `checksums` holds. An error names its extent's position.
pub(super) fn read_weights(
    file: &File,
    extents: &[Extent],
    checksums: bool,
    threads: Threads,
) -> Result<Vec<(Tensor, u32)>, (usize, io::Error)> {
    let mut buffers = Vec::new();
    for (at, extent) in extents.iter().enumerate() {
        buffers.push(extent.allocate().map_err(|error| (at, io::Error::other(error)))?);
    }
    let mut tasks = Vec::new();
    for (at, (extent, buffers)) in extents.iter().zip(&mut buffers).enumerate() {
        let mut offset = extent.offset;
        for target in extent.targets(buffers) {
            let start = offset;
            offset += target.len() as u64;
            tasks.push(Task { extent: at, offset: start, target, outcome: Ok(0) });
        }
    }
    let bytes: usize = extents.iter().map(|extent| extent.ty.bytes()).sum();
    let threads = if bytes < SHARE_FROM_BYTES { Threads::ONE } else { threads };
    threads.share(tasks.iter_mut(), |task| {
        task.outcome = task.target.read(file, task.offset, checksums);
    });

    let mut crcs = vec![0; extents.len()];
    for Task { extent: at, offset, target, outcome } in tasks {
        let crc = outcome.map_err(|error| (at, error))?;
        let follows = checksums && offset > extents[at].offset;
        crcs[at] = if follows { crc32c::crc32c_combine(crcs[at], crc, target.len()) } else { crc };
    }
    let tensor = |(at, mut buffers): (usize, Vec<Tensor>)| match &extents[at] {
        Extent { panels, .. } if panels.is_empty() => Ok((buffers.remove(0), crcs[at])),
        Extent { ty, panels, .. } => {
            let tensor =
                Tensor::in_panels(ty.clone(), panels.iter().copied().zip(buffers).collect());
            Ok((tensor.map_err(|error| (at, io::Error::other(error)))?, crcs[at]))
        }
    };
    buffers.into_iter().enumerate().map(tensor).collect()
}

impl Extent {
    /// Memory for the tensor, or for each of its packed parts.
    fn allocate(&self) -> tensorlift_ir::Result<Vec<Tensor>> {
        let packed = self.panels.iter().map(|panels| Type::new(self.ty.dtype, &panels.shape()));
        let types = packed.chain(self.panels.is_empty().then(|| self.ty.clone()));
        types.map(|ty| Tensor::filled_by(ty, |_| ())).collect()
    }

    /// Cuts that memory into what consecutive runs of the file fill.
    fn targets<'a>(&self, buffers: &'a mut [Tensor]) -> Vec<Target<'a>> {
        let buffers = buffers.iter_mut().filter_map(Tensor::bytes_mut);
        if self.panels.is_empty() {
            return buffers.flat_map(|x| x.chunks_mut(TASK_BYTES)).map(Target::Bytes).collect();
        }
        let bands = self.panels.iter().zip(buffers).flat_map(|(panels, packed)| {
            panels.bands(packed, rows_in(TASK_BYTES, panels.columns * self.ty.dtype.size()))
        });
        bands.map(Target::Band).collect()
    }
}

fn rows_in(bytes: usize, row_bytes: usize) -> usize {
    (bytes / row_bytes).max(MIN_ROWS)
}

impl Target<'_> {
    fn len(&self) -> usize {
        match self {
            Self::Bytes(bytes) => bytes.len(),
            Self::Band(band) => band.rows() * band.row_bytes(),
        }
    }

    fn read(&mut self, file: &File, mut offset: u64, checksum: bool) -> io::Result<u32> {
        let mut crc = 0;
        let mut read = |bytes: &mut [u8]| {
            file.read_exact_at(bytes, offset)?;
            offset += bytes.len() as u64;
            if checksum {
                crc = crc32c::crc32c_append(crc, bytes);
            }
            Ok::<_, io::Error>(())
        };
        match self {
            Self::Bytes(bytes) => bytes.chunks_mut(READ_BYTES).try_for_each(read)?,
            Self::Band(band) => {
                let (rows, row_bytes) = (band.rows(), band.row_bytes());
                let step = rows_in(READ_BYTES, row_bytes).min(rows);
                // Mostly of one size, so that it is recycled.
                let ty = Type::new(DType::U8, &[READ_BYTES.max(step * row_bytes)]);
                let mut scratch = Tensor::filled_by(ty, |_| ()).map_err(io::Error::other)?;
                let scratch = scratch.bytes_mut().unwrap_or_default();
                for first in (0..rows).step_by(step) {
                    let bytes = &mut scratch[..step.min(rows - first) * row_bytes];
                    read(bytes)?;
                    band.pack(first, bytes);
                }
            }
        }
        Ok(crc)
    }
}
