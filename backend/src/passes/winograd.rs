//! Winograd's F(2x2, 3x3): 16 multiplications for each 2x2 tile of a convolution, in place of 36.
//!
//! Along one axis, with inputs `d`, taps `g` and `m = v * u`:
//!
//! ```text
//! v = d0 - d2,  d1 + d2,            d2 - d1,            d3 - d1
//! u = g0,       (g0 + g1 + g2) / 2, (g0 - g1 + g2) / 2, g2
//! y = m0 + m1 + m2,  m1 - m2 + m3
//! ```
//!
//! Each `v` and `y` reads at affine positions, so each transform is one map, and the last takes an
//! epilogue. An infinity would turn into NaN on the way. So a tile that reads a number that is not
//! finite, or is large enough to overflow, is redone in direct form. The others keep their bits.

use std::sync::Arc;

use tensorlift_ir::BinaryOp::{Add, And, Mul, Sub};
use tensorlift_ir::{
    Builder, CompareOp, ConvAxis, DType, Op, Padding, Program, ReduceOp, Result, ScalarOp, Shape,
    Size, Tensor, UnaryOp, Value, WindowAxis, sizes,
};

use super::Config;
use super::rewrite::{map_nested, rewrite, under_views};
use crate::target::Target;

/// No sum exceeds 81 times the channels times the square of this, which is finite up to 2^24 channels.
const SAFE_MAGNITUDE: f64 = (1u64 << 48) as f64;
const MAX_CHANNELS: usize = 1 << 24;

/// Unsafe tiles are redone this many at a time, which gives their GEMM enough rows.
const BLOCK: usize = 16;

/// The inputs of a tile along one axis.
const TILE: WindowAxis = WindowAxis { size: 4, stride: 2, dilation: 1 };

pub(super) fn winograd(program: &Program, config: &Config) -> Result<Program> {
    if !has_candidates(program, &config.target) {
        return Ok(program.clone());
    }
    rewrite(program, |b, old, operands| match (&program[old].op, operands) {
        (Op::Conv(axes), &[x, filter]) if pays(b, &config.target, axes, x, filter) => {
            convolve(b, axes, x, filter)
        }
        (op, _) => b.push(map_nested(op, |nested| winograd(nested, config))?, operands),
    })
}

/// Spares most programs a rewrite.
fn has_candidates(program: &Program, target: &Target) -> bool {
    program.instrs().iter().any(|instr| match &instr.op {
        Op::Conv(_) => suits(
            &Shape::from_iter(program[instr.operands[1]].ty.shape.iter().map(|it| it.exact())),
            target,
        ),
        Op::If { then: a, otherwise: b } | Op::While { condition: a, body: b } => {
            has_candidates(a, target) || has_candidates(b, target)
        }
        _ => false,
    })
}

pub(super) fn suits(filter: &[usize], target: &Target) -> bool {
    matches!(*filter, [3, 3, channels @ ..=MAX_CHANNELS, filters]
        if channels.min(filters) >= target.winograd_from_channels)
}

/// It changes the rounding, so every size that it asks about is guarded.
fn pays(b: &Builder, target: &Target, axes: &[ConvAxis], x: Value, filter: Value) -> bool {
    let taps = b.exact_shape(filter);
    let (true, &[n, height, width, depth]) = (suits(&taps, target), &b.shape(x)[..]) else {
        return false;
    };
    let is_plain = |it: &ConvAxis| (it.stride, it.dilation, it.padding.interior) == (1, 1, 0);
    // Products of bfloat16 are faster as they are, and sums of those numbers would not fit it.
    let source = &b[under_views(b, filter, Op::is_view).0];
    let is_rounded = matches!(source.op, Op::Map(ScalarOp::Cast(_)))
        && b.dtype(source.operands[0]) == DType::BF16;
    let [rows, columns] = [axes[0].padding.padded(height) - 2, axes[1].padding.padded(width) - 2];
    b.dtype(x) == DType::F32
        && !is_rounded
        && axes.iter().all(is_plain)
        && depth.exact() == taps[2]
        && [rows, columns].iter().all(|size| size.at_least(2))
        && (n * rows * columns).at_least(target.winograd_from_pixels)
        && (n * (rows + 3) * (columns + 3)).fits(DType::I32)
}

fn convolve(b: &mut Builder, axes: &[ConvAxis], x: Value, filter: Value) -> Result<Value> {
    let shape = b.shape(x);
    let lengths = [0, 1].map(|a| axes[a].padding.padded(shape[a + 1]) - 2);
    let tiles = [shape[0], lengths[0].div_ceil(2), lengths[1].div_ceil(2)];
    let mut paddings = [Padding::default(); 4];
    for a in 0..2 {
        paddings[a + 1] = axes[a].padding;
        paddings[a + 1].high += tiles[a + 1] * 2 - lengths[a];
    }
    let padded = b.pad_with_zeros(x, &paddings)?;

    let operands = [input_transform(b, padded, tiles)?, filter_transform(b, filter)?];
    let products = b.push(Op::Dot, &operands)?;
    let y = output_transform(b, products, tiles)?;

    let [is_kept, direct] = redo_unsafe_tiles(b, padded, filter, tiles)?;
    let y = b.select(is_kept, y, direct)?;
    let y = b.reshape(y, &sizes![tiles[0], tiles[1] * 2, tiles[2] * 2, b.shape(filter)[3]])?;
    // In a kernel of its own, since a reader's positions may not split into tiles. An epilogue joins it.
    let y = b.push(Op::Copy, &[y])?;
    let y = b.slice_axis(y, 1, 0, lengths[0])?;
    b.slice_axis(y, 2, 0, lengths[1])
}

fn is_safe(b: &mut Builder, x: Value, axes: &[usize]) -> Result<Value> {
    let (magnitude, limit) = (b.unary(UnaryOp::Abs, x)?, b.float(DType::F32, SAFE_MAGNITUDE)?);
    let is_small = b.compare(CompareOp::Lt, magnitude, limit)?;
    b.reduce(ReduceOp::All, is_small, axes)
}

/// Which tiles of an image that is padded already are safe, and the direct convolution of the others,
/// with each tile on axes 2 and 4. If all are safe, a branch skips the search.
fn redo_unsafe_tiles(
    b: &mut Builder,
    x: Value,
    filter: Value,
    [n, rows, columns]: [Size; 3],
) -> Result<[Value; 2]> {
    let (count, filters) = (n * rows * columns, b.shape(filter)[3]);
    let safe = [is_safe(b, x, &[0, 1, 2, 3])?, is_safe(b, filter, &[0, 1, 2, 3])?];
    let operands = [b.binary(And, safe[0], safe[1])?, x, filter, safe[1]];
    let [then, otherwise] = [true, false].map(|skips| {
        let (mut branch, params) = b.nested(&operands[1..])?;
        let (b, [x, filter, is_filter_safe]) = (&mut branch, [0, 1, 2].map(|at| params[at]));
        let zero = b.float(DType::F32, 0.0)?;
        let zeros = b.broadcast(zero, &[count, filters * 4])?;
        let results = if skips {
            [b.broadcast(is_filter_safe, &[count])?, zeros]
        } else {
            let pixels = is_safe(b, x, &[3])?;
            let pixels = by_tiles(b, pixels, count)?;
            let is_kept = b.reduce(ReduceOp::All, pixels, &[1])?;
            let is_kept = b.binary(And, is_kept, is_filter_safe)?;
            [is_kept, convolve_directly(b, x, filter, is_kept, zeros)?]
        };
        Result::Ok(Arc::new(branch.finish(&results)))
    });
    let results = b.push_with_results(Op::If { then: then?, otherwise: otherwise? }, &operands)?;
    let direct = b.reshape(results[1], &sizes![n, rows, columns, 2, 2, filters])?;
    let is_kept = b.reshape(results[0], &sizes![n, rows, 1, columns, 1, 1])?;
    Ok([is_kept, b.transpose(direct, &[0, 1, 3, 2, 4, 5])?])
}

/// `[n, height, width]` to `[tiles, 16]`.
fn by_tiles(b: &mut Builder, pixels: Value, count: Size) -> Result<Value> {
    let windows = b.push(Op::Window(vec![WindowAxis::POINT, TILE, TILE]), &[pixels])?;
    b.reshape(windows, &sizes![count, 16])
}

/// Replaces the rows of `y` whose tiles are not kept, a block of those at a time.
fn convolve_directly(
    b: &mut Builder,
    x: Value,
    filter: Value,
    is_kept: Value,
    y: Value,
) -> Result<Value> {
    let (shape, count) = (b.shape(x), b.shape(is_kept)[0]);
    let (queue, length) = positions_of_false(b, is_kept)?;
    let pixels = shape[..3].iter().product();
    let (image, positions) = (b.reshape(x, &[pixels, shape[3]])?, b.push(Op::Iota(pixels), &[])?);
    let positions = b.reshape(positions, &shape[..3])?;
    let positions = by_tiles(b, positions, count)?;
    let operands = [y, b.integer(DType::I32, 0)?, length, queue, positions, image, filter];

    let (mut test, params) = b.nested(&operands)?;
    let goes_on = test.compare(CompareOp::Lt, params[1], params[2])?;
    let condition = Arc::new(test.finish(&[goes_on]));

    let (mut body, params) = b.nested(&operands)?;
    let [y, start, _, queue, positions, image, filter] = std::array::from_fn(|at| params[at]);
    let tiles = body.push(Op::DynamicSlice(sizes![BLOCK]), &[queue, start])?;
    let positions = body.gather_rows(positions, tiles)?;
    let patches = body.gather_rows(image, positions)?;
    let patches = body.reshape(patches, &sizes![BLOCK, 4, 4, shape[3]])?;
    let axis = ConvAxis { stride: 1, dilation: 1, padding: Padding::default() };
    let rows = body.push(Op::Conv(vec![axis; 2]), &[patches, filter])?;
    let rows = body.reshape(rows, &sizes![BLOCK, body.shape(y)[1]])?;
    let step = body.integer(DType::I32, BLOCK as i64)?;
    let next = [body.push(Op::Scatter(None), &[y, tiles, rows])?, body.binary(Add, start, step)?];
    let body = Arc::new(body.finish(&next));
    Ok(b.push_with_results(Op::While { condition, body }, &operands)?[0])
}

/// The positions in a vector that are false, followed by a block or more of -1, and their number.
fn positions_of_false(b: &mut Builder, flags: Value) -> Result<(Value, Value)> {
    let count = b.shape(flags)[0];
    let [none, zero, one] = [-1, 0, 1].map(|it| b.integer(DType::I32, it));
    let (none, ones) = (none?, b.select(flags, zero?, one?)?);
    let ranks = b.push(Op::Scan(ReduceOp::Sum, 0), &[ones])?;
    let slots = b.binary(Add, ranks, none)?;
    let slots = b.select(flags, none, slots)?;
    let (empty, all) =
        (b.broadcast(none, &sizes![count + BLOCK, 1])?, b.push(Op::Iota(count), &[])?);
    let all = b.reshape(all, &sizes![count, 1])?;
    let queue = b.push(Op::Scatter(None), &[empty, slots, all])?;
    Ok((b.reshape(queue, &[count + BLOCK])?, b.reduce(ReduceOp::Sum, ones, &[0])?))
}

/// Factors of 1 or -1 along one axis of a value of this rank.
fn signs(b: &mut Builder, signs: &[f32], axis: usize, rank: usize) -> Result<Value> {
    let mut shape = vec![1; rank];
    shape[axis] = signs.len();
    b.constant(Tensor::from_slice(&shape, signs)?)
}

/// `[n, height, width, c]` to `[4, 4, tiles, c]`. In memory the second axis lies inside the tiles, so
/// that it reuses the pixels that it has just read.
fn input_transform(b: &mut Builder, x: Value, [n, rows, columns]: [Size; 3]) -> Result<Value> {
    const AXES: [usize; 2] = [0, 4];
    let channels = b.shape(x)[3];
    let windows =
        b.push(Op::Window(vec![WindowAxis::POINT, TILE, TILE, WindowAxis::POINT]), &[x])?;
    let windows = b.reshape(windows, &sizes![n, rows, columns, channels, 4, 4])?;
    let d = b.transpose(windows, &[4, 0, 1, 2, 5, 3])?;
    // `d2, d2, d1, d1`.
    let partners = |b: &mut Builder, d: Value, axis: usize| {
        let (shape, mut sizes) = (b.shape(d), b.shape(d));
        let (mut starts, mut steps) = (sizes![0, 0, 0, 0, 0, 0], vec![1; 6]);
        (starts[axis], steps[axis], sizes[axis]) = (2.into(), -1, 2.into());
        let middle = b.push(Op::Slice { starts, steps, sizes: sizes.clone() }, &[d])?;
        sizes.insert(axis + 1, Size::ONE);
        let middle = b.reshape(middle, &sizes)?;
        sizes[axis + 1] = 2.into();
        let twice = b.broadcast(middle, &sizes)?;
        b.reshape(twice, &shape)
    };
    let combine = |b: &mut Builder, own: Value, partner: Value, axis: usize| {
        let signs = signs(b, &[-1.0, 1.0, -1.0, -1.0], axis, 6)?;
        let partner = b.binary(Mul, partner, signs)?;
        b.binary(Add, own, partner)
    };
    let [own, partner] = [d, partners(b, d, AXES[0])?].map(|d| {
        let partner = partners(b, d, AXES[1])?;
        combine(b, d, partner, AXES[1])
    });
    let v = combine(b, own?, partner?, AXES[0])?;
    let v = b.reshape(v, &sizes![4, n * rows * columns, 4, channels])?;
    b.transpose(v, &[0, 2, 1, 3])
}

/// `[3, 3, c, f]` to `[4, 4, c, f]`.
fn filter_transform(b: &mut Builder, filter: Value) -> Result<Value> {
    (0..2).try_fold(filter, |g, axis| {
        let [g0, g1, g2] = [0, 1, 2].map(|tap| b.slice_axis(g, axis, tap, 1));
        let (g0, g1, g2, half) = (g0?, g1?, g2?, b.float(DType::F32, 0.5)?);
        let ends = b.binary(Add, g0, g2)?;
        let [sum, difference] = [Add, Sub].map(|op| {
            let all = b.binary(op, ends, g1)?;
            b.binary(Mul, all, half)
        });
        b.push(Op::Concat(axis), &[g0, sum?, difference?, g2])
    })
}

/// `[4, 4, tiles, f]` to `[n, rows, 2, columns, 2, f]`.
fn output_transform(b: &mut Builder, m: Value, [n, rows, columns]: [Size; 3]) -> Result<Value> {
    const AXES: [usize; 2] = [2, 4];
    let filters = b.shape(m)[3];
    let m = b.reshape(m, &sizes![4, 4, n, rows, columns, filters])?;
    let m = b.transpose(m, &[2, 3, 0, 4, 1, 5])?;
    let combine = |b: &mut Builder, [first, middle, last]: [Result<Value>; 3], axis: usize| {
        let signs = signs(b, &[1.0, -1.0], axis, 6)?;
        let middle = b.binary(Mul, middle?, signs)?;
        let sum = b.binary(Add, first?, middle)?;
        b.binary(Add, sum, last?)
    };
    let terms = [0, 1, 2].map(|i| {
        let m = b.slice_axis(m, AXES[0], i, 2)?;
        let terms = [0, 1, 2].map(|j| b.slice_axis(m, AXES[1], j, 2));
        combine(b, terms, AXES[1])
    });
    combine(b, terms, AXES[0])
}
