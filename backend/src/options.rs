//! What steers a compile, and how one fails.

use std::fmt;

use serde::{Deserialize, Serialize};

/// An instruction set to compile for.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Hash,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    schemars::JsonSchema,
)]
#[serde(rename_all = "lowercase")]
pub enum Isa {
    /// Cranelift alone, with 128-bit vectors, on any CPU that it supports.
    Portable,
    /// 256-bit vectors and fused multiply-add.
    Avx2,
    /// 512-bit vectors: the F, DQ, BW and VL subsets.
    Avx512,
}

impl Isa {
    /// The instruction sets that this CPU runs, slowest first.
    pub fn available() -> impl DoubleEndedIterator<Item = Self> {
        [Self::Portable, Self::Avx2, Self::Avx512].into_iter().filter(|isa| isa.is_available())
    }

    /// The fastest instruction set that this CPU runs.
    pub fn best() -> Self {
        Self::available().next_back().unwrap_or(Self::Portable)
    }

    /// Whether this CPU runs the instruction set.
    pub fn is_available(self) -> bool {
        #[cfg(target_arch = "x86_64")]
        {
            use std::arch::is_x86_feature_detected as has;
            match self {
                Self::Portable => true,
                Self::Avx2 => has!("avx2") && has!("fma"),
                Self::Avx512 => {
                    has!("avx512f") && has!("avx512dq") && has!("avx512bw") && has!("avx512vl")
                }
            }
        }
        #[cfg(not(target_arch = "x86_64"))]
        {
            self == Self::Portable
        }
    }

    /// The size of a vector register.
    pub(crate) fn vector_bytes(self) -> usize {
        match self {
            Self::Portable => 16,
            Self::Avx2 => 32,
            Self::Avx512 => 64,
        }
    }
}

impl fmt::Display for Isa {
    /// The name that settings use.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

/// A pass that can be switched off, to find the cause of a wrong result.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Hash,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    schemars::JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum Pass {
    /// Rewrites instructions into cheaper ones with the same value.
    Simplify,
    /// Cuts the right side of a matrix product into panels.
    Pack,
    /// Moves work that no iteration changes out of loops, and cuts loops along their batch.
    Hoist,
    /// Moves work that depends on weights alone out of the run.
    Prepare,
    /// Computes several instructions in one kernel.
    Fuse,
    /// Uses vector instructions.
    Vectorize,
    /// Lets buffers share memory.
    ReuseBuffers,
}

impl Pass {
    /// Every pass.
    pub const ALL: [Self; 7] = {
        use Pass::*;
        [Simplify, Pack, Hoist, Prepare, Fuse, Vectorize, ReuseBuffers]
    };
}

/// Everything besides the program that compiled code depends on.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Options {
    /// The instruction set.
    pub isa: Isa,
    /// Passes to leave out.
    pub disabled_passes: Vec<Pass>,
}

impl Options {
    pub(crate) fn runs(&self, pass: Pass) -> bool {
        !self.disabled_passes.contains(&pass)
    }
}

impl Default for Options {
    fn default() -> Self {
        Self { isa: Isa::best(), disabled_passes: Vec::new() }
    }
}

/// Receives the compiler's intermediate forms as text.
pub trait Dump {
    /// Offers the form called `stage`: `input`, `simplify`, `expand`, `hoist`, `prepare`, `loops`,
    /// `clif` or `asm`. The text is made only if `text` is called.
    fn offer(&mut self, stage: &str, text: &dyn Fn() -> String);
}

/// Why a program has no compiled code.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum CompileError {
    /// The program is past a limit, or asks for something that is not handled.
    #[error(transparent)]
    Program(#[from] tensorlift_ir::Error),
    /// The options name an instruction set that this CPU lacks.
    #[error("this CPU cannot run {0} code")]
    IsaUnavailable(Isa),
    /// A fault in tensorlift itself, or executable memory that the system refused.
    #[error("internal compiler error: {0}")]
    Internal(String),
}
