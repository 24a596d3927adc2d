//! Turns a program of primitives into something that runs: the reference interpreter, or the JIT.
//!
//! Nothing here knows a TensorFlow op. Both back ends sit behind [`Executable`]. Results depend on
//! the program, the arguments and the instruction set, and never on the number of threads.
//!
//! The JIT's stages, in order: `passes` rewrite the program, `fuse` groups it into nests, `schedule`
//! writes each nest in the loop IR of `loops`, `plan` orders the steps and places the buffers, `emit`
//! makes machine code, and `run` walks the plan.

mod emit;
mod executable;
pub mod fork;
mod fuse;
mod interpreter;
mod loops;
mod module;
mod options;
mod passes;
mod pipeline;
mod plan;
mod run;
mod schedule;
mod target;
#[cfg(test)]
mod tests;
mod threads;

use std::sync::Arc;

pub use executable::{Executable, KernelSummary, KernelTime, RunContext, Summary};
pub use interpreter::Interpreter;
pub use module::Module;
pub use options::{CompileError, Dump, Options};
pub use passes::{Pass, Precision};
pub use run::{PreparedWeights, WorkingMemory};
pub use target::{Extension, Isa};
use tensorlift_ir::Program;
pub use threads::{Job, Scheduler, Shares, Work, for_each_on_threads};

/// Compiles a program without symbols on this thread; see [`Module::compile`].
pub fn compile(
    program: &Program,
    options: &Options,
    dump: Option<&mut dyn Dump>,
) -> Result<Arc<dyn Executable>, CompileError> {
    Ok(Module::compile(program, options, 1, dump)?.instantiate(&[])?.into_owned())
}

/// Names every feature of this CPU that generated code may use.
pub fn cpu_features() -> String {
    let flags = cranelift_codegen::settings::Flags::new(cranelift_codegen::settings::builder());
    let native = cranelift_native::builder().ok().and_then(|builder| builder.finish(flags).ok());
    let features = native.map(|isa| isa.isa_flags()).unwrap_or_default();
    let present = features.iter().filter(|flag| flag.as_bool() == Some(true));
    let names: Vec<_> = present.map(|flag| flag.name.trim_start_matches("has_")).collect();
    let extensions = Vec::from_iter(Isa::available().map(Isa::extensions));
    format!("{} {:?} {} {extensions:?}", std::env::consts::ARCH, Isa::best(), names.join(" "))
}
