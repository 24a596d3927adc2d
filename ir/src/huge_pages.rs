//! Carves large blocks out of mappings on huge pages.
//!
//! Faulting in small pages takes over half of the time to load a model. Most weights are smaller than
//! a huge page, so neighbours share one. Each block still unmaps its own pages.
#![allow(unsafe_code)]

use std::ptr::{self, NonNull};

use parking_lot::Mutex;

const HUGE_PAGE: usize = 2 << 20;

/// The largest small page of any processor.
const PAGE: usize = 64 << 10;

/// Pages that nothing has touched cost only addresses.
const MIN_MAPPING_BYTES: usize = 16 * HUGE_PAGE;

/// The rest of the latest mapping. Only `try_lock` is used, so a forked child never waits on it.
static REST: Mutex<Option<Pages>> = Mutex::new(None);

/// Whole pages of a private mapping, which start as zeros.
pub(crate) struct Pages {
    start: NonNull<u8>,
    len: usize,
}

// SAFETY: it owns its pages, like a `Box<[u8]>`.
unsafe impl Send for Pages {}

impl Pages {
    pub(crate) fn new(len: usize) -> Option<Self> {
        let len = len.next_multiple_of(PAGE);
        let Some(mut rest) = REST.try_lock() else { return Some(Self::map(len)?.take(len)) };
        if rest.as_ref().is_none_or(|rest| rest.len < len) {
            *rest = Self::map(len.max(MIN_MAPPING_BYTES));
        }
        Some(rest.as_mut()?.take(len))
    }

    /// Pages that may never be used, so no neighbour's huge page should cover them.
    pub(crate) fn reserve(len: usize) -> Option<Self> {
        let (access, kind) =
            (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
        // SAFETY: the kernel chooses an address that nothing uses.
        let start = unsafe { libc::mmap(ptr::null_mut(), len, access, kind, -1, 0) };
        let start = NonNull::new(start).filter(|_| start != libc::MAP_FAILED)?;
        Some(Self { start: start.cast(), len })
    }

    pub(crate) fn start(&self) -> *mut u8 {
        self.start.as_ptr()
    }

    /// At least `len` bytes, from the start of a huge page.
    fn map(len: usize) -> Option<Self> {
        let mut pages = Self::reserve(len.next_multiple_of(HUGE_PAGE) + HUGE_PAGE)?;
        // SAFETY: the range is the new mapping, and the advice leaves its contents alone.
        unsafe { libc::madvise(pages.start().cast(), pages.len, libc::MADV_HUGEPAGE) };
        let address = pages.start().addr();
        drop(pages.take(address.next_multiple_of(HUGE_PAGE) - address));
        Some(pages)
    }

    /// Splits off the first `len` bytes, which are whole pages.
    fn take(&mut self, len: usize) -> Self {
        let first = Self { start: self.start, len };
        self.len = self.len.strict_sub(len);
        // SAFETY: the new start lies inside the mapping, or at its end.
        self.start = unsafe { self.start.add(len) };
        first
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        // SAFETY: these pages are ours alone. With a length of 0 the call does nothing.
        unsafe { libc::munmap(self.start.as_ptr().cast(), self.len) };
    }
}

#[cfg(test)]
mod tests {
    use crate::{DType, Tensor, Type};

    #[test]
    fn a_tensor_outlives_its_neighbours() {
        let filled = |mark: u8| {
            let ty = Type::new(DType::U8, &[usize::from(mark) * 300_001]);
            (mark, Tensor::filled_by(ty, |bytes| bytes.fill(mark)).unwrap())
        };
        let mut tensors: Vec<_> = (1..24).map(filled).collect();
        tensors.retain(|(mark, _)| mark % 5 == 0);
        for (mark, tensor) in tensors {
            assert!(tensor.bytes() == vec![mark; tensor.elements()]);
        }
    }
}
