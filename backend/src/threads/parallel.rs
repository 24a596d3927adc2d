//! Lends the pool to the compiler and the loader.

use parking_lot::Mutex;

use super::{FlushToZero, Job, Pool, Scheduler};

/// Fewer kernels are compiled before a parked thread could help.
const SHARE_FROM_ITEMS: usize = 4;

/// Runs numbered tasks on up to this many threads. A panic reaches the caller.
pub fn for_each_on_threads(tasks: usize, threads: usize, work: &(dyn Fn(usize) + Sync)) {
    // The pool's threads have this mode, and no result may depend on who computes it.
    let _mode = FlushToZero::enter();
    if threads <= 1 {
        return (0..tasks).for_each(work);
    }
    Pool::get().team(threads).run(Job { tasks, bytes: 0 }, &|tasks, _| tasks.for_each(work));
}

/// Maps the items on up to this many threads, and keeps their order.
pub(crate) fn map_on_threads<T: Sync, R: Send>(
    items: &[T],
    threads: usize,
    map: impl Fn(&T) -> R + Sync,
) -> Vec<R> {
    let threads = if items.len() < SHARE_FROM_ITEMS { 1 } else { threads };
    let outcomes: Vec<_> = items.iter().map(|_| Mutex::new(None)).collect();
    for_each_on_threads(items.len(), threads, &|at| *outcomes[at].lock() = Some(map(&items[at])));
    outcomes.into_iter().map(|it| it.into_inner().expect("the pool runs every task")).collect()
}

#[cfg(test)]
mod tests {
    use std::panic::catch_unwind;

    use super::*;

    #[test]
    fn a_panic_reaches_the_caller_and_the_pool_goes_on() {
        let items: Vec<u32> = (0..100).collect();
        let panic = catch_unwind(|| map_on_threads(&items, 3, |&x| assert!(x != 99, "the last")));
        assert_eq!(panic.unwrap_err().downcast_ref(), Some(&"the last"));
        assert_eq!(map_on_threads(&items, 3, |&x| x), items);
    }
}
