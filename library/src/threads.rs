//! Shares a routine's work among its caller's threads.

use parking_lot::Mutex;

/// A task of fewer operations costs more to hand out than to do.
const TASK_FLOPS: usize = 100_000;

/// Calls a function once with each number below a count, and returns when all calls have.
type ForEach<'a> = dyn Fn(usize, &(dyn Fn(usize) + Sync)) + 'a;

/// The threads that a routine may use.
#[derive(Clone, Copy)]
pub struct Threads<'a> {
    /// How many there are.
    pub count: usize,
    /// Runs numbered tasks on them.
    pub for_each: &'a ForEach<'a>,
}

impl Threads<'_> {
    /// The calling thread alone.
    pub const ONE: Self = Self { count: 1, for_each: &|tasks, work| (0..tasks).for_each(work) };

    /// Does `work` on each item, as a task of its own.
    pub fn share<I: Send>(self, items: impl Iterator<Item = I>, work: impl Fn(I) + Sync) {
        if self.count == 1 || items.size_hint().1 == Some(1) {
            return items.for_each(work);
        }
        let items: Vec<_> = items.map(|item| Mutex::new(Some(item))).collect();
        (self.for_each)(items.len(), &|task| items[task].lock().take().into_iter().for_each(&work));
    }

    /// Does `work` on each pair of an input's and an output's chunk, which costs about `flops`.
    pub(crate) fn share_chunks<T: Send + Sync>(
        self,
        (input, input_chunk): (&[T], usize),
        (output, output_chunk): (&mut [T], usize),
        flops: usize,
        work: impl Fn(&[T], &mut [T]) + Sync,
    ) {
        let count = items_per_task(flops);
        let tasks = input.chunks(count * input_chunk).zip(output.chunks_mut(count * output_chunk));
        self.share(tasks, |(input, output)| {
            let pairs = input.chunks(input_chunk).zip(output.chunks_mut(output_chunk));
            pairs.for_each(|(input, output)| work(input, output));
        });
    }
}

/// How many items of this cost make a task.
pub(crate) fn items_per_task(flops: usize) -> usize {
    const OVERHEAD: usize = 200;
    TASK_FLOPS.div_ceil(flops.saturating_add(OVERHEAD))
}
