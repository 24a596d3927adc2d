//! The table of passes. Each keeps every failure as it was, and every value up to rounding.

mod concat;
mod expand;
mod gemm;
mod hoist;
mod invariant;
mod pack;
mod pairs;
mod precision;
mod prepare;
mod reductions;
pub(crate) mod rewrite;
mod sequence;
mod simplify;
mod sink;
mod split_k;
mod strides;
mod tile;
mod winograd;

pub(crate) use pack::{expected_panels, packed_by};
pub use precision::Precision;
pub(crate) use prepare::{WeightTransform, split_off_weights};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tensorlift_ir::{Program, Result};

use crate::target::Target;

macro_rules! passes {
    ($($(#[$doc:meta])* $name:ident,)*) => {
        /// A pass that can be switched off, to find the cause of a wrong result.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
        #[derive(Serialize, Deserialize, JsonSchema)]
        #[serde(rename_all = "snake_case")]
        pub enum Pass {
            $($(#[$doc])* $name,)*
        }

        impl Pass {
            /// Every pass.
            pub const ALL: &[Self] = &[$(Self::$name),*];
        }
    };
}

passes! {
    /// Rewrites instructions into cheaper ones with the same value.
    Simplify,
    /// Joins nested concatenations into one.
    Concat,
    /// Leaves out the pixels that no strided convolution reads.
    Strides,
    /// Turns a weight gradient's sum over a loop's steps into one product after the loop.
    Sink,
    /// Computes 3x3 convolutions with fewer multiplications.
    Winograd,
    /// Computes chains of convolutions and recurrent loops in tiles.
    Tile,
    /// Multiplies a recurrent cell's inputs for all steps at once.
    Sequence,
    /// Packs the right side of a matrix product into panels.
    Pack,
    /// Moves work that no iteration changes out of loops.
    Hoist,
    /// Moves work that depends on weights alone out of the run.
    Prepare,
    /// Computes several instructions in one kernel.
    Fuse,
    /// Runs kernels tile by tile, so that the values between them stay in the cache.
    Contract,
    /// Runs small independent kernels side by side.
    Overlap,
    /// Uses vector instructions.
    Vectorize,
    /// Lets buffers share memory.
    ReuseBuffers,
}

type Rewrite = fn(&Program, &Config) -> Result<Program>;

/// The passes from program to program, in order: the name of the dump, the switch that skips the pass,
/// and its function. Code generation needs those without a switch, which read their own.
pub(crate) const REWRITES: &[(&str, Option<Pass>, Rewrite)] = &[
    ("simplify", None, simplify::simplify),
    ("concat", Some(Pass::Concat), concat::flatten_concats),
    ("strides", Some(Pass::Strides), strides::move_strides_up),
    ("sink", Some(Pass::Sink), sink::sink_sums),
    ("precision", None, precision::round_operands),
    ("winograd", Some(Pass::Winograd), winograd::winograd),
    ("tile", Some(Pass::Tile), tile::tile),
    ("sequence", Some(Pass::Sequence), sequence::batch_input_projections),
    ("expand", None, expand::expand),
    ("hoist", Some(Pass::Hoist), hoist::hoist),
];

/// What one compile is for, and which passes it leaves out.
#[derive(Clone, Debug)]
pub(crate) struct Config {
    pub target: Target,
    pub disabled: Vec<Pass>,
    pub precision: Precision,
}

impl Config {
    pub fn runs(&self, pass: Pass) -> bool {
        !self.disabled.contains(&pass)
    }
}
