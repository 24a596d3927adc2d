//! One-time initialisation that survives a `fork`.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::{process, thread};

/// No process has this id.
const DONE: u32 = u32::MAX;

/// Holds the id of the process that is at work. A child does not inherit that thread, so it starts over.
#[derive(Default)]
pub(crate) struct Once(AtomicU32);

impl Once {
    pub fn is_done(&self) -> bool {
        self.0.load(Acquire) == DONE
    }

    /// Returns once this or another call's `work` has ended. `work` must not panic.
    pub fn call(&self, work: impl FnOnce()) {
        while !self.is_done() {
            let own = process::id();
            let claim = |state| (state != own && state != DONE).then_some(own);
            if self.0.fetch_update(Acquire, Acquire, claim).is_ok() {
                work();
                return self.0.store(DONE, Release);
            }
            thread::yield_now();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn work_that_a_parent_had_begun_is_done_again_and_then_never() {
        let (once, mut calls) = (Once(AtomicU32::new(process::id() + 1)), 0);
        (0..2).for_each(|_| once.call(|| calls += 1));
        assert_eq!(calls, 1);
    }
}
