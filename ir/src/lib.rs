//! Tensors, and the primitive operations that every TensorFlow op is lowered to.
//!
//! A [`Program`] is a list of instructions in SSA form. A [`Size`] may be symbolic, nothing
//! broadcasts implicitly, and every primitive is total: only [`Op::Check`] can fail. The [`Builder`] applies
//! the type rules as it goes, so a finished program is well typed. [`evaluate`] defines what each
//! primitive means.

mod argument;
mod builder;
mod copy;
mod counted;
mod dtype;
mod error;
mod eval;
mod fold;
#[cfg(target_os = "linux")]
mod huge_pages;
mod induction;
mod library;
mod once;
mod op;
mod panels;
mod program;
mod scalar_op;
mod size;
mod storage;
mod striped;
mod tensor;
mod text;
mod types;
mod typing;
mod verify;

pub use argument::{Arg, Argument, SymbolicArgument};
pub use builder::Builder;
pub use counted::{CountedLoop, Stacking};
pub use dtype::{DType, Element};
pub use error::{Error, Result, RunError};
pub use eval::{evaluate, evaluate_op, scatter_in_place};
pub use fold::MAX_FOLDED_ELEMENTS;
pub use half::{bf16, f16};
pub use library::call_library;
pub use op::{ConvAxis, Op, Order, Padding, ReduceOp, WindowAxis};
pub use panels::{Band, Panels};
pub use program::{Alias, Instr, Origin, Param, Program, Value};
pub use scalar_op::{BinaryOp, CompareOp, ScalarOp, UnaryOp};
pub use size::{FailedGuard, Guards, LEAST_SYMBOL, Size, SizeRef, SizeTable, SizeValues, Symbols};
pub use striped::{Stripe, Striped};
pub use tensor::Tensor;
pub use tensorlift_library::{BERNOULLI, LibraryOp, Special, Threads, Triangle, zeta};
pub use types::{MAX_RANK, MAX_TENSOR_BYTES, Shape, Sizes, Type, row_major_strides, same_sizes};
