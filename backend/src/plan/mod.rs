//! The plan of an executable: its steps and buffers, as data that [`run`](crate::run) walks.
//!
//! The compiler makes a [`PlanTemplate`], whose numbers `N` are expressions of symbols. For the sizes of
//! a launch it gives an [`ExecutionPlan`], whose numbers are plain. Those that are signed wrap.

mod arena;
mod build;
mod calls;
mod describe;
mod kernels;
mod template;

use std::sync::Arc;

use arena::BufferUses;
pub(crate) use build::Planner;
pub(crate) use calls::{Base, Chain, KernelCall, Kernels, PointerStart};
use serde::{Deserialize, Serialize};
pub(crate) use template::{Constant, PlanTemplate};
use tensorlift_ir::{Alias, DType, Op, Origin, Panels, Tensor, Type};

/// What runs for one value of each symbol.
pub(crate) struct ExecutionPlan {
    pub params: Vec<Type>,
    /// Takes the arguments, and then what the preparations make.
    pub main: Routine,
    pub constants: Vec<Tensor>,
    pub scratch_bytes: usize,
}

/// How to compute what depends on weights alone. It is the same for all sizes.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct WeightPlan {
    pub preparations: Vec<Preparation>,
    pub transforms: Vec<Transform>,
}

/// One of the distinct computations of the preparations.
#[derive(Serialize, Deserialize)]
pub(crate) struct Transform {
    pub hash: u128,
    /// Its result, if it only packs its source, which a load may have done.
    pub packs: Option<Panels>,
    pub routine: Routine,
}

/// One value that depends on weights alone.
#[derive(Serialize, Deserialize)]
pub(crate) struct Preparation {
    /// A position in [`WeightPlan::transforms`].
    pub transform: usize,
    /// Positions among the arguments followed by the prepared values.
    pub sources: Vec<usize>,
}

/// The steps of one program: the main one, a transform, a branch, or a loop's body or condition.
#[derive(Serialize, Deserialize)]
pub(crate) struct Routine<N = usize> {
    pub buffers: Vec<Buffer<N>>,
    pub steps: Vec<Step<N>>,
    /// In a template, what each step does with the buffers.
    pub uses: Vec<BufferUses>,
    pub results: Vec<BufferId>,
    pub result_types: Vec<Type<N>>,
    /// The results that may be given the memory of a parameter.
    pub in_place: Vec<Alias>,
    pub arena_bytes: usize,
    /// A rough count, which decides whether to wake other threads.
    pub cycles: usize,
}

/// A position in [`Routine::buffers`].
pub(crate) type BufferId = usize;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Buffer<N = usize> {
    pub place: Place,
    pub bytes: N,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Place {
    Param(usize),
    /// A position in [`ExecutionPlan::constants`].
    Const(usize),
    /// The memory that the caller gives for this result.
    Result(usize),
    /// An offset into the routine's arena.
    Arena(usize),
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Step<N = usize> {
    Kernels(Kernels<N>),
    Chain(Chain<N>),
    /// A primitive that is too irregular for a kernel, and is left to the library or the evaluator.
    Evaluate {
        kernel: usize,
        op: Op,
        operands: Vec<(BufferId, Type<N>)>,
        result: (BufferId, Type<N>),
    },
    Update(Update<N>),
    Check {
        ok: BufferId,
        origin: Origin,
        message: Arc<str>,
        details: Vec<(BufferId, DType)>,
    },
    If {
        condition: BufferId,
        args: Vec<BufferId>,
        results: Vec<BufferId>,
        branches: Box<[Routine<N>; 2]>,
        arena: BufferId,
    },
    /// Loops that may run at the same time.
    While(Vec<While<N>>),
}

/// [`Op::DynamicUpdate`], which copies nothing but the box if source and result share memory.
#[derive(Serialize, Deserialize)]
pub(crate) struct Update<N = usize> {
    pub kernel: usize,
    pub source: BufferId,
    pub update: BufferId,
    pub result: BufferId,
    pub axes: Vec<UpdateAxis<N>>,
    /// The bytes that are neighbours both in the box and in the result.
    pub run_bytes: N,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct UpdateAxis<N = usize> {
    pub start: (BufferId, DType),
    pub last_start: N,
    pub stride_bytes: N,
    /// How many runs lie along this axis.
    pub runs: N,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct While<N = usize> {
    /// For a part of the state whose first value does not matter, its result.
    pub args: Vec<BufferId>,
    /// For each part of the state, its result and a second buffer to alternate with. They are one
    /// buffer if the body can update it in place.
    pub state: Vec<[BufferId; 2]>,
    pub condition: Routine<N>,
    pub body: Routine<N>,
    pub flag: BufferId,
    pub arena: BufferId,
}
