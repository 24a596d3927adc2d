//! The process's thread pool, which runs kernels and compiles them, and its floating-point mode.

mod float_mode;
mod mailbox;
#[cfg(test)]
mod model;
mod parallel;
mod placement;
mod pool;
mod scheduler;
mod sync;

pub(crate) use float_mode::FlushToZero;
pub use parallel::for_each_on_threads;
pub(crate) use parallel::map_on_threads;
pub(crate) use pool::Pool;
pub use scheduler::{Job, Scheduler, Shares, Work};
