//! What the compiler knows of the machine: instruction sets, what vectorises, and size thresholds.
//!
//! The sizes are fixed, not probed, because some of them decide the order of sums.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tensorlift_ir::{BinaryOp, DType, Op, Order, Program, ScalarOp, Size, Value};

use crate::loops::{Lane, LaneOp, library_call};

pub(crate) const CACHE_LINE: usize = 64;
/// Lines that lie a multiple of this far apart compete for the ways of one L1 set.
pub(crate) const L1_WAY_BYTES: usize = 4096;
pub(crate) const L1_WAYS: usize = 8;
pub(crate) const L2_BYTES: usize = 512 << 10;
/// The cache misses that a core can have outstanding.
pub(crate) const LINES_IN_FLIGHT: usize = 12;
/// Two multiply-add units with a latency of four need this many independent sums.
pub(crate) const BUSY_ACCUMULATORS: usize = 8;

/// The most partial results of an interleaved sum, on any instruction set.
pub(crate) const MAX_PARTIAL_SUMS: usize = 64;

macro_rules! thresholds {
    ($($(#[$doc:meta])* $name:ident: $real:expr, $shrunk:expr;)*) => {
        /// The machine that code is made for.
        #[derive(Clone, Debug)]
        pub(crate) struct Target {
            pub isa: Isa,
            pub vectorize: bool,
            /// The products that take two terms of a sum in each lane.
            pub extensions: Vec<Extension>,
            $($(#[$doc])* pub $name: usize,)*
        }

        impl Target {
            pub fn new(isa: Isa, vectorize: bool) -> Self {
                Self { isa, vectorize, extensions: isa.extensions(), $($name: $real),* }
            }

            /// Thresholds that small test programs cross. Portable code also gets every extension,
            /// since Cranelift's emitter has a model of each.
            #[cfg(test)]
            pub fn shrunk(self) -> Self {
                let all = (self.isa == Isa::Portable).then(|| Extension::ALL.to_vec());
                Self { $($name: $shrunk,)* extensions: all.unwrap_or(self.extensions), ..self }
            }
        }
    };
}

// Each has its real value, and then its value in `Target::shrunk`.
thresholds! {
    /// The largest value in one tile of a chain. Two cores keep it and the next one in L2.
    tile_bytes: 2 * L2_BYTES, 2048;
    /// A chain with more multiply-adds for each stored element is not memory-bound.
    memory_bound_products: 64, 1 << 20;
    /// Tiles may recompute one in this many of a value's rows.
    rows_per_halo_row: 6, 1;
    /// A loop iteration with fewer multiply-adds is not worth a second thread.
    tile_loop_from_products: 1 << 16, 1;
    /// An iteration with this many multiply-adds is shared well without tiling.
    tile_loop_below_products: 1 << 23, 1 << 23;
    /// With more rows, one time step's GEMM is efficient without batching the sequence.
    max_sequence_step_rows: 32, 32;
    /// Bounds a batched sequence's memory, and the work lost on a loop that ends early.
    max_sequence_elements: 1 << 22, 1 << 22;
    /// A product that a loop sums is sunk out of it up to this K.
    max_sunk_depth: 256, 256;

    /// Kernels run tile by tile if a value between them is larger than this, and cut it to about this.
    contract_from_bytes: L2_BYTES, 256;
    contracted_bytes: L2_BYTES / 2, 128;
    /// Smaller tiles would not pay for their calls, nor fewer rows for fetching a GEMM's panels again.
    min_tile_bytes: 16 << 10, 8;
    min_tile_rows: 48, 2;
    /// A kernel that writes up to this much may run early, beside others.
    overlap_bytes: 64 << 10, 1024;

    /// With fewer channels or filters, Winograd's transforms cost what they save. With fewer pixels,
    /// so does reading its larger filter.
    winograd_from_channels: 32, 1;
    winograd_from_pixels: 48, 1;

    /// A GEMM with a shorter K gains more from its fused epilogue than from split-K.
    split_k_from: 8192, 16;
    /// The K of each part: long if there are many columns, whose partial results would be large.
    split_k_short_part: 512, 4;
    split_k_long_part: 4096, 16;
    split_k_long_from_columns: 256, 8;
    /// A transposed left side touches a cache line for each step of K. From about this size those
    /// lines fall out of the cache, and a copy is cheaper.
    copy_left_from: 128, 4;
    /// From this K on, a panel of full width and the next one crowd L2.
    narrow_panels_from_k: 1024, 32;
    /// Packing a matrix of this many elements takes so many panels at once, to use more of each page it reads.
    wide_pack_from: 1 << 16, 64;
    wide_pack_panels: 8, 2;
    /// A matrix of this size that only so many rows read is packed a few panels at a time, in the cache.
    stream_from_bytes: 8 << 20, 256;
    max_streamed_rows: 32, 5;
    /// A packed matrix of up to this size stays in the cache, so the loop over rows goes outside.
    resident_panels_bytes: 48 << 10, 256;
    /// How much of a GEMM's left side stays in L2 while the panels stream by.
    row_block_bytes: L2_BYTES, 256;
    /// With fewer rows in a block, fetching each panel outweighs using it.
    min_block_rows: 96, 8;
    /// A K up to this cannot hide the misses on a tile's results, so [`LINES_IN_FLIGHT`] bounds the tile.
    short_k: 64, 8;
    /// From this many vector multiply-adds on, a GEMM unrolls its K loop.
    unroll_k_from_vectors: 1 << 13, 16;
    /// A GEMM with fewer results has them in L1 anyway.
    prefetch_from_results: 1 << 12, 16;

    /// From this many elements on, a reduction with few results is split to share it between threads.
    parallel_reduction_from: 1 << 17, 256;
    /// Fewer terms than this do not fill the partial sums of a row, nor pay for a kernel of their own.
    min_run: 16, 3;
    /// The terms in each part of a sum down columns.
    column_part: 512, 8;
    /// The terms in each part of a sum along a row.
    row_part: 2048, 16;
    /// Several rows are split only from this length on, since a softmax is fastest with whole rows.
    split_rows_from: 1 << 17, 64;
    /// From this many parts on, their sum is taken in parts too.
    split_parts_from: 512, 24;

    /// A smaller value stays in L1, so storing it beats computing it twice.
    recompute_from_elements: 1 << 13, 32;
    /// Fusion may multiply the peak memory of the program's own order by this, or raise it to this.
    max_peak_growth: 2, 1;
    small_peak_bytes: 1 << 20, 0;
    /// Unrolling a shorter kernel costs more compile time than it is likely to save.
    unroll_from_vectors: 32, 4;

    /// Handing a task to a spinning thread takes about a fifth of this.
    min_task_cycles: 5_000, 20;
    /// Past a few tasks, more only help with many threads, so they grow to this length.
    long_task_cycles: 100_000, 400;
    /// A shorter run is over before a parked thread could help.
    wake_threads_from_cycles: 100_000, 0;
}

impl Target {
    pub fn has(&self, extension: Extension) -> bool {
        self.extensions.contains(&extension)
    }

    /// As [`Isa::lanes`], unless vectorisation is off.
    pub fn lanes(&self, types: &[Lane], ops: &[(LaneOp, Lane)]) -> usize {
        if self.vectorize { self.isa.lanes(types, ops) } else { 1 }
    }

    /// The lanes of a kernel that multiplies and adds elements of this dtype.
    pub fn arithmetic_lanes(&self, dtype: DType) -> usize {
        let lane = Lane::of(dtype);
        self.lanes(&[lane], &[(LaneOp::Mul, lane), (LaneOp::Add, lane)])
    }

    /// The order of a sum whose terms lie side by side. Four vectors hide the latency of an addition.
    pub fn interleaved(&self, dtype: DType) -> Order {
        Order::Interleaved(4 * self.arithmetic_lanes(dtype))
    }

    /// The width of the panels that a `k` by `n` matrix is packed in. The left side plays no part, so
    /// all row counts share one packed weight.
    pub fn panel_width(&self, dtype: DType, k: Size, n: Size) -> usize {
        /// Among this few vectors of columns, a thin last panel leaves threads with unequal work.
        const FEW_VECTORS: usize = 16;
        let lanes = self.arithmetic_lanes(dtype);
        let is_deep = k.estimate() >= self.narrow_panels_from_k;
        let most = if is_deep { 2 } else { self.isa.vector_registers() / 8 };
        let Some(all) = n.fixed().map(|n| (n as usize).div_ceil(lanes)) else {
            return lanes * most;
        };
        let exact = (2..=most).rfind(|&vectors| all <= FEW_VECTORS && all.is_multiple_of(vectors));
        lanes * exact.unwrap_or_else(|| all.div_ceil(all.div_ceil(most)))
    }
}

/// Whether a core finishes about one vector of this op in each cycle.
pub(crate) fn is_single_cycle(op: ScalarOp) -> bool {
    use BinaryOp::*;
    matches!(
        op,
        ScalarOp::Binary(Add | Sub | Mul | Max | Min | And | Or | Xor)
            | ScalarOp::Compare(_)
            | ScalarOp::Select
    )
}

/// An instruction set to compile for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Isa {
    /// Cranelift alone, with 128-bit vectors, on any CPU that it supports.
    Portable,
    /// 256-bit vectors and fused multiply-add.
    Avx2,
    /// 512-bit vectors: the F, DQ, BW and VL subsets.
    Avx512,
}

/// Instructions that multiply pairs of narrow numbers, and add both products in one lane.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Extension {
    /// `vpmaddwd`, for 16-bit integers.
    IntegerPairs,
    /// `vpdpwssd`, which also accumulates.
    Vnni,
    /// `vdpbf16ps`.
    Bf16,
}

impl Extension {
    #[cfg(test)]
    pub(crate) const ALL: [Self; 3] = [Self::IntegerPairs, Self::Vnni, Self::Bf16];
}

impl Isa {
    /// What this CPU has in the instruction set's encoding.
    pub fn extensions(self) -> Vec<Extension> {
        #[cfg(target_arch = "x86_64")]
        {
            use {Extension::*, std::arch::is_x86_feature_detected as has};
            let present = match self {
                Self::Portable => [false; 3],
                Self::Avx2 => [true, has!("avxvnni"), false],
                Self::Avx512 => [true, has!("avx512vnni"), has!("avx512bf16")],
            };
            let all = [IntegerPairs, Vnni, Bf16].into_iter().zip(present);
            all.filter_map(|(extension, is_present)| is_present.then_some(extension)).collect()
        }
        #[cfg(not(target_arch = "x86_64"))]
        Vec::new()
    }

    /// The dtypes whose matrix products and convolutions TensorFlow may run faster: all, where ours have
    /// not been tuned on real hardware, and else those that this CPU's AMX units multiply.
    pub fn outrun_products(self) -> Vec<DType> {
        if self == Self::Portable {
            return DType::ALL.to_vec();
        }
        #[cfg(target_arch = "x86_64")]
        {
            use std::arch::x86_64::__cpuid_count as cpuid;
            let bits = [(DType::BF16, cpuid(7, 0).edx >> 22), (DType::F16, cpuid(7, 1).eax >> 21)];
            bits.into_iter().filter_map(|(dtype, bit)| (bit & 1 == 1).then_some(dtype)).collect()
        }
        #[cfg(not(target_arch = "x86_64"))]
        Vec::new()
    }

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

    pub(crate) fn vector_registers(self) -> usize {
        if self == Self::Avx512 || self.is_neon() { 32 } else { 16 }
    }

    /// NEON multiplies by any lane of a register, so one load serves several steps of a GEMM's left side.
    pub(crate) fn is_neon(self) -> bool {
        self == Self::Portable && cfg!(target_arch = "aarch64")
    }

    /// The most lanes of a kernel that holds these lane types, and these ops with their result types.
    pub(crate) fn lanes(self, types: &[Lane], ops: &[(LaneOp, Lane)]) -> usize {
        let has_32_bits = types.iter().any(|lane| matches!(lane, Lane::I32 | Lane::F32));
        let has_64_bits = types.iter().any(|lane| lane.is_64_bit());
        let is_scalar = match self {
            // Cranelift's vectors need lanes of one size.
            Self::Portable => has_32_bits && has_64_bits,
            _ => !ops.iter().all(|&(op, result)| self.has_vector_form(op, result)),
        };
        if is_scalar { 1 } else { self.vector_bytes() / if has_64_bits { 8 } else { 4 } }
    }

    fn has_vector_form(self, op: LaneOp, result: Lane) -> bool {
        use {crate::loops::Shift::RightSigned, Lane::*, LaneOp::*};
        match (op, result) {
            (Call(_), _) | (Div | MulHigh, I64) => false,
            (Mul | Shift(RightSigned) | ShiftBy(RightSigned, _) | Convert(F32 | F64), I64)
            | (Convert(I64), F32 | F64) => self == Self::Avx512,
            _ => true,
        }
    }
}

impl fmt::Display for Isa {
    /// The name that settings use.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

/// Instructions of one class share a kernel without losing lanes, so fusion keeps classes apart.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum LaneClass {
    /// Only booleans, which fit any lane.
    #[default]
    Any,
    Single,
    Double,
    /// 64-bit integers, both sizes at once, or a library call. [`Isa::lanes`] gives these half a vector
    /// or one lane, by the op. They form one class, since a pass over memory costs more than that.
    Mixed,
}

impl LaneClass {
    pub fn of(program: &Program, value: Value) -> Self {
        let instr = &program[value];
        match instr.op {
            Op::Map(ScalarOp::Binary(BinaryOp::Div | BinaryOp::Rem))
                if instr.ty.dtype.is_integer() =>
            {
                Self::Mixed
            }
            Op::Map(op) if library_call(op, instr.ty.dtype).is_some() => Self::Mixed,
            Op::Map(_) => {
                let operands = instr.operands.iter().map(|&x| Self::of_dtype(program[x].ty.dtype));
                operands.fold(Self::of_dtype(instr.ty.dtype), Self::join)
            }
            _ => Self::of_dtype(instr.ty.dtype),
        }
    }

    fn of_dtype(dtype: DType) -> Self {
        match dtype {
            DType::Bool => Self::Any,
            DType::F64 => Self::Double,
            DType::I64 | DType::U64 => Self::Mixed,
            _ => Self::Single,
        }
    }

    pub fn join(self, other: Self) -> Self {
        match (self, other) {
            (Self::Any, class) | (class, Self::Any) => class,
            _ if self == other => self,
            _ => Self::Mixed,
        }
    }

    /// Whether sharing a kernel of this many iterations would cost either side its vectors. Scalar code
    /// rounds a few functions in another way, so no other size may bear on this.
    pub fn clashes(self, other: Self, iterations: usize) -> bool {
        iterations > 1 && self != other && self != Self::Any && other != Self::Any
    }
}
