//! The memory behind a tensor: an aligned allocation of our own, or a loan from another library.
#![allow(unsafe_code)]

use std::alloc::{self, Layout};
use std::collections::VecDeque;
use std::ops::Range;
use std::ptr::NonNull;

use parking_lot::Mutex;

#[cfg(target_os = "linux")]
use crate::huge_pages::Pages;
use crate::once::Once;
use crate::{Error, MAX_TENSOR_BYTES, Panels, Result, Tensor};

/// TensorFlow adopts a buffer without copying only at this alignment.
const ALIGNMENT: usize = 64;

/// A new block of this size is cleared on one core, from which the others must then fetch it. A larger
/// one has its pages faulted in, which costs more than most kernels that fill them.
const RECYCLE_FROM_BYTES: usize = 16 << 10;
const MAX_RECYCLED_BYTES: usize = 32 << 20;

/// From here on, rounding up to whole pages wastes little.
#[cfg(target_os = "linux")]
const MAP_FROM_BYTES: usize = 256 << 10;

/// A block that stays unused for this many requests is freed.
const MAX_IDLE_REQUESTS: usize = 256;

/// Only `try_lock` is used, so a forked child never waits on it.
static RECYCLED: Mutex<Recycled> = Mutex::new(Recycled::new());

struct Recycled {
    /// Freed blocks, oldest first, each with the number of requests before it came.
    blocks: VecDeque<(Block, usize)>,
    bytes: usize,
    requests: usize,
}

impl Recycled {
    const fn new() -> Self {
        Self { blocks: VecDeque::new(), bytes: 0, requests: 0 }
    }

    fn take(&mut self, capacity: usize) -> Option<Block> {
        self.requests += 1;
        let at = self.blocks.iter().rposition(|(block, _)| block.capacity() == capacity)?;
        self.bytes -= capacity;
        self.blocks.remove(at).map(|(block, _)| block)
    }

    fn put(&mut self, block: Block) {
        self.bytes += block.capacity();
        self.blocks.push_back((block, self.requests));
        while let Some((oldest, since)) = self.blocks.front()
            && (self.bytes > MAX_RECYCLED_BYTES || self.requests - since > MAX_IDLE_REQUESTS)
        {
            self.bytes -= oldest.capacity();
            self.blocks.pop_front();
        }
    }
}

/// Large blocks come in eight sizes for each doubling, so that ever new shapes reuse a few of them.
fn capacity_for(len: usize) -> usize {
    if len < RECYCLE_FROM_BYTES { len } else { len.next_multiple_of(1 << (len.ilog2() - 3)) }
}

/// An allocation whose bytes are all initialised.
enum Block {
    Heap {
        start: NonNull<u8>,
        layout: Layout,
    },
    #[cfg(target_os = "linux")]
    Mapped {
        pages: Pages,
        capacity: usize,
    },
}

// SAFETY: a block owns its allocation, like a `Box<[u8]>`.
unsafe impl Send for Block {}

impl Block {
    fn zeroed(capacity: usize) -> Option<Self> {
        #[cfg(target_os = "linux")]
        if capacity >= MAP_FROM_BYTES {
            return Some(Self::Mapped { pages: Pages::new(capacity)?, capacity });
        }
        // Aligning by hand lets `calloc` hand out fresh pages without touching them.
        let layout = Layout::from_size_align(capacity + ALIGNMENT, 1).ok()?;
        // SAFETY: the layout's size is not zero.
        Some(Self::Heap { start: NonNull::new(unsafe { alloc::alloc_zeroed(layout) })?, layout })
    }

    /// A block that takes no memory until it is used.
    fn reserved(capacity: usize) -> Option<Self> {
        #[cfg(target_os = "linux")]
        return Some(Self::Mapped { pages: Pages::reserve(capacity)?, capacity });
        #[cfg(not(target_os = "linux"))]
        Self::zeroed(capacity)
    }

    fn recycled(len: usize) -> Option<Self> {
        (len >= RECYCLE_FROM_BYTES).then(|| RECYCLED.try_lock())??.take(len)
    }

    fn recycle(self) {
        if (RECYCLE_FROM_BYTES..=MAX_RECYCLED_BYTES).contains(&self.capacity())
            && let Some(mut recycled) = RECYCLED.try_lock()
        {
            recycled.put(self);
        }
    }

    fn capacity(&self) -> usize {
        match self {
            Self::Heap { layout, .. } => layout.size() - ALIGNMENT,
            #[cfg(target_os = "linux")]
            Self::Mapped { capacity, .. } => *capacity,
        }
    }

    fn aligned(&self) -> *mut u8 {
        match self {
            Self::Heap { start, .. } => {
                start.as_ptr().map_addr(|address| address.next_multiple_of(ALIGNMENT))
            }
            #[cfg(target_os = "linux")]
            Self::Mapped { pages, .. } => pages.start(),
        }
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        if let &mut Self::Heap { start, layout } = self {
            // SAFETY: `start` came from the global allocator with this layout.
            unsafe { alloc::dealloc(start.as_ptr(), layout) }
        }
    }
}

/// Initialised bytes that stay at one address.
pub(crate) struct Storage {
    data: *mut u8,
    len: usize,
    block: Option<Block>,
    _lender: Option<Box<dyn Send + Sync>>,
    is_writable: bool,
    packed: Option<Box<Packed>>,
}

/// The contents of a weight that only products are expected to read.
struct Packed {
    parts: Vec<(Panels, Tensor)>,
    /// Writes the row-major bytes, when something else asks for them.
    unpack: Once,
}

// SAFETY: the bytes are owned by `block` or by the lender, which are both `Send`.
unsafe impl Send for Storage {}
// SAFETY: writing needs `&mut Storage`, except for unpacking, which every reader waits for.
unsafe impl Sync for Storage {}

impl Storage {
    /// Storage whose contents are arbitrary.
    pub(crate) fn new(len: usize) -> Result<Self> {
        if len > MAX_TENSOR_BYTES {
            let message = format!("a tensor of {len} bytes is over {MAX_TENSOR_BYTES}");
            return Err(Error::TooLarge(message));
        }
        let capacity = capacity_for(len);
        Self::owning(Block::recycled(capacity).or_else(|| Block::zeroed(capacity)), len)
    }

    /// Storage for the elements that `parts` hold, each once.
    pub(crate) fn in_panels(len: usize, parts: Vec<(Panels, Tensor)>) -> Result<Self> {
        let mut storage = Self::owning(Block::reserved(len), len)?;
        storage.packed = Some(Box::new(Packed { parts, unpack: Once::default() }));
        Ok(storage)
    }

    fn owning(block: Option<Block>, len: usize) -> Result<Self> {
        let refusal = || Error::TooLarge(format!("no memory for a tensor of {len} bytes"));
        let data = block.as_ref().ok_or_else(refusal)?.aligned();
        Ok(Self { data, len, block, _lender: None, is_writable: true, packed: None })
    }

    /// # Safety
    ///
    /// `data` is not null, and its `len` bytes stay valid while `lender` lives. Nothing else changes
    /// them, nor reads them during a write if they are lent for writing.
    pub(crate) unsafe fn lent(
        data: *mut u8,
        len: usize,
        lender: Box<dyn Send + Sync>,
        is_writable: bool,
    ) -> Self {
        Self { data, len, block: None, _lender: Some(lender), is_writable, packed: None }
    }

    pub(crate) fn address(&self) -> usize {
        self.data.addr()
    }

    pub(crate) fn panels(&self) -> &[(Panels, Tensor)] {
        self.packed.as_ref().map_or(&[], |packed| &packed.parts)
    }

    pub(crate) fn is_only_packed(&self) -> bool {
        self.packed.as_ref().is_some_and(|packed| !packed.unpack.is_done())
    }

    #[inline]
    pub(crate) fn as_ptr(&self) -> *const u8 {
        if let Some(packed) = &self.packed {
            self.unpack(packed);
        }
        self.data
    }

    #[cold]
    fn unpack(&self, packed: &Packed) {
        packed.unpack.call(|| {
            // SAFETY: the block is ours, and no pointer to it is given out before this has ended.
            let bytes = unsafe { std::slice::from_raw_parts_mut(self.data, self.len) };
            for (panels, part) in &packed.parts {
                panels.unpack(part.bytes(), part.dtype().size(), bytes);
            }
        });
    }

    pub(crate) fn bytes(&self) -> &[u8] {
        // SAFETY: every constructor establishes `len` initialised bytes at `data`.
        unsafe { std::slice::from_raw_parts(self.as_ptr(), self.len) }
    }

    /// Shrinks to a part of the bytes, which moves to the aligned start. A loan cannot.
    pub(crate) fn try_keep(&mut self, part: Range<usize>) -> bool {
        let is_own = self.block.is_some();
        let Some(bytes) = self.bytes_mut().filter(|_| is_own) else { return false };
        bytes.copy_within(part.clone(), 0);
        self.len = part.len();
        true
    }

    /// `None` for memory that is lent only for reading.
    pub(crate) fn bytes_mut(&mut self) -> Option<&mut [u8]> {
        // A write would leave the panels stale.
        if let Some(packed) = self.packed.take() {
            self.unpack(&packed);
        }
        // SAFETY: writable memory is ours alone, and holds `len` initialised bytes at `data`.
        self.is_writable.then(|| unsafe { std::slice::from_raw_parts_mut(self.data, self.len) })
    }
}

impl Drop for Storage {
    fn drop(&mut self) {
        // Reserved pages would be no gain to the next owner.
        if let Some(block) = self.block.take().filter(|_| self.packed.is_none()) {
            block.recycle();
        }
    }
}
