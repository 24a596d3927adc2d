//! Lowers matrix products and convolutions to GEMMs over views.
//!
//! A convolution is an implicit GEMM: its left side is a window view, so no patch is copied.
//! Packing the right side is ordinary IR, which later passes move out of loops and out of the run.

use tensorlift_ir::{
    BinaryOp, Builder, ConvAxis, Op, Order, Padding, Result, Shape, Size, Sizes, Value, WindowAxis,
    sizes,
};

use super::pack::{by_column_groups, pack};
use super::pairs::paired;
use super::reductions::memory_order;
use super::split_k::{KLayout, last_axes_swapped};
use super::{Config, Pass};

/// With fewer rows than this, packing a matrix for one product costs more than it saves.
const PACK_FROM_ROWS: usize = 4;

/// A transposed convolution gets one kernel for each phase on each axis.
const MAX_PHASES: usize = 4;

pub(super) struct Gemm<'a> {
    pub config: &'a Config,
    /// Whether the right side will be packed once for many products.
    pub reused: bool,
}

impl Gemm<'_> {
    pub fn dot(&self, b: &mut Builder, left: Value, right: Value) -> Result<Value> {
        let right = without_batch_broadcast(b, right);
        let (depth, target) = (KLayout::of(b, left), &self.config.target);
        let last = b.ty(left).rank() - 1;
        let [m, k, n] = [b.shape(left)[last - 1], b.shape(left)[last], b.shape(right)[last]];
        if k.equals(1) {
            return b.binary(BinaryOp::Mul, left, right);
        }
        // A vector times terms that lie side by side needs no packing.
        let lies_along = |x: Value, axis: usize| memory_order(b, x).last() == Some(&axis);
        let is_dense = match n.equals(1) {
            true => lies_along(left, last) || m.equals(1),
            false => lies_along(right, last - 1) && m.equals(1),
        };
        let is_interleaved = is_dense && k.at_least(target.min_run);
        let order =
            if is_interleaved { target.interleaved(b.dtype(left)) } else { Order::Sequential };

        let is_wide = n.estimate() >= target.copy_left_from;
        let left = match depth {
            KLayout::Positions { overlap: true, .. } if is_wide => with_image_by_channels(b, left)?,
            KLayout::Positions { .. } if is_wide => b.push(Op::Copy, &[left])?,
            _ => left,
        };
        depth.split_k(b, target, left, right, &|b, x, y| self.unsplit_dot(b, order, x, y))
    }

    /// Packed or not, it gives the same bits. Pairs add in another order, so no estimate chooses them.
    fn unsplit_dot(
        &self,
        b: &mut Builder,
        order: Order,
        left: Value,
        right: Value,
    ) -> Result<Value> {
        let shape = b.shape(left);
        let (batch, &[m, k]) = shape.split_last_chunk().expect("a matrix has two axes");
        let rank = shape.len();
        let n = b.shape(right)[rank - 1];
        if k.is(1) {
            return b.binary(BinaryOp::Mul, left, right);
        }
        let target = &self.config.target;
        let is_transposed = memory_order(b, right).last() != Some(&(rank - 1));
        let pays = self.reused || m.estimate() >= if is_transposed { 2 } else { PACK_FROM_ROWS };
        let may_pack = self.config.runs(Pass::Pack) && order == Order::Sequential && !n.is(1);
        let width = target.panel_width(b.dtype(left), k, n);
        let product = |b: &mut Builder, op, left, right| {
            let panels = pack(b, right, width)?;
            let shape = [batch, &b.shape(panels)[batch.len()..]].concat();
            let panels = b.broadcast(panels, &shape)?;
            b.push(op, &[left, panels])
        };
        if may_pack
            && (pays || b.dtype(left).is_float())
            && let Some([left, right]) = paired(b, target, left, right)?
        {
            return product(b, Op::PairDot(n), left, right);
        }
        let is_streamed = !self.reused
            && (2..=target.max_streamed_rows).contains(&m.estimate())
            && b.shape(right)[..batch.len()] == *batch
            && (k * n * b.dtype(right).size()).estimate() >= target.stream_from_bytes;
        let group = width * target.wide_pack_panels;
        if may_pack && is_streamed && n.fixed().is_some_and(|n| n as usize >= 2 * group) {
            return by_column_groups(b, left, right, group, width);
        }
        if may_pack && pays {
            let is_large = m.estimate().min(n.estimate()) >= target.copy_left_from
                && k.estimate() >= 2 * target.copy_left_from;
            let copies = is_large && is_transposed_buffer(b, left);
            let left = if copies { b.push(Op::Copy, &[left])? } else { left };
            return product(b, Op::PanelDot(n), left, right);
        }
        let columns = b.transpose(right, &last_axes_swapped(rank, 0))?;
        let right_batch = &b.shape(columns)[..batch.len()];
        let columns = b.reshape(columns, &[right_batch, &[Size::ONE, n, k]].concat())?;
        let rows = b.reshape(left, &[batch, &[m, Size::ONE, k]].concat())?;
        sum_of_products(b, [rows, columns], &[batch, &[m, n]].concat(), &[k], order)
    }

    pub fn conv(
        &self,
        b: &mut Builder,
        axes: &[ConvAxis],
        x: Value,
        filter: Value,
    ) -> Result<Value> {
        let is_spread =
            |axis: &ConvAxis| axis.padding.interior > 0 && axis.stride == 1 && axis.dilation == 1;
        if let Some(axis) = axes.iter().position(is_spread)
            && axes[axis].padding.interior < MAX_PHASES
        {
            return self.conv_by_phases(b, axes, axis, x, filter);
        }
        let filter_shape = b.exact_shape(filter);
        let (taps, &[depth, filters]) =
            filter_shape.split_last_chunk().expect("a filter has two axes");
        let rank = filter_shape.len();
        let groups = b.shape(x)[rank - 1].exact() / depth;
        let (tap_count, per_group) = (taps.iter().product::<usize>(), filters / groups);

        let mut paddings = vec![Padding::default(); rank];
        let mut windows = vec![WindowAxis::POINT; rank];
        for (i, axis) in axes.iter().enumerate() {
            (paddings[i + 1], windows[i + 1]) = (axis.padding, axis.window(taps[i]));
        }
        let padded = b.pad_with_zeros(x, &paddings)?;
        let patches = b.push(Op::Window(windows), &[padded])?;
        let mut result_shape = Sizes::from(&b.shape(patches)[..rank - 1]);
        let pixels: Size = result_shape.iter().product();
        result_shape.push(filters.into());

        let target = &self.config.target;
        let lanes = target.arithmetic_lanes(b.dtype(x));
        let result = if depth == 1 && groups > 1 {
            let patches = b.reshape(patches, &sizes![pixels, groups, 1, tap_count])?;
            let filter = b.reshape(filter, &[tap_count, groups, per_group])?;
            let filter = b.transpose(filter, &[1, 2, 0])?;
            let results = sizes![pixels, groups, per_group];
            sum_of_products(b, [patches, filter], &results, &sizes![tap_count], Order::Sequential)?
        } else if per_group * 4 <= lanes.max(4) && depth >= lanes.max(2) {
            // So few filters would leave a vector of them nearly empty, so the lanes take channels.
            let patches = b.reshape(patches, &sizes![pixels, groups, 1, depth, tap_count])?;
            let patches = b.transpose(patches, &[0, 1, 2, 4, 3])?;
            let filter = b.reshape(filter, &[tap_count, depth, groups, per_group])?;
            let filter = b.transpose(filter, &[2, 3, 0, 1])?;
            let filter = b.push(Op::Copy, &[filter])?;
            let (results, order) =
                (sizes![pixels, groups, per_group], target.interleaved(b.dtype(x)));
            sum_of_products(b, [patches, filter], &results, &sizes![tap_count, depth], order)?
        } else {
            let patches = b.reshape(patches, &sizes![pixels, groups, depth, tap_count])?;
            let patches = b.transpose(patches, &[1, 0, 3, 2])?;
            let patches = b.reshape(patches, &sizes![groups, pixels, tap_count * depth])?;
            let filter = b.reshape(filter, &[tap_count * depth, groups, per_group])?;
            let filter = swap_leading_axes(b, filter)?;
            let summed =
                KLayout::Taps(taps.iter().chain([&depth]).map(|&size| size.into()).collect());
            let product = summed.split_k(b, target, patches, filter, &|b, x, y| {
                self.unsplit_dot(b, Order::Sequential, x, y)
            })?;
            swap_leading_axes(b, product)?
        };
        b.reshape(result, &result_shape)
    }

    /// Polyphase decomposition of a convolution whose input is dilated along `axis`.
    ///
    /// Most taps would meet inserted zeros. Results one pitch apart use the same taps, so each such
    /// phase is a plain convolution of the undilated input.
    fn conv_by_phases(
        &self,
        b: &mut Builder,
        axes: &[ConvAxis],
        axis: usize,
        x: Value,
        filter: Value,
    ) -> Result<Value> {
        let (padding, length, taps) =
            (axes[axis].padding, b.shape(x)[axis + 1], b.shape(filter)[axis].exact());
        let (pitch, results) = (padding.interior + 1, padding.padded(length) - taps + 1);
        let per_phase = results.div_ceil(pitch);
        let (mut phases, padded_low) = (Vec::new(), padding.low.exact());

        for first_tap in 0..pitch.min(taps) {
            let phase = (padded_low + pitch - first_tap) % pitch;
            let mut sizes = b.shape(filter);
            let (mut starts, mut steps) =
                (Sizes::from_elem(Size::ZERO, sizes.len()), vec![1; sizes.len()]);
            (starts[axis], steps[axis], sizes[axis]) =
                (first_tap.into(), pitch as isize, (taps - first_tap).div_ceil(pitch).into());
            let reach = per_phase + sizes[axis] - 1;
            let own_taps = b.push(Op::Slice { starts, steps, sizes }, &[filter])?;

            // Where the phase's first window begins in the input: in the padding, or one element in.
            let begin = ((phase + first_tap) as isize - padded_low as isize) / pitch as isize;
            let (skipped, low) = (begin.max(0).unsigned_abs(), begin.min(0).unsigned_abs());
            let mut plain = axes.to_vec();
            plain[axis].padding =
                Padding::around(low, (reach + skipped).saturating_sub(length + low));
            let result = self.conv(b, &plain, x, own_taps)?;
            phases.push((phase, b.slice_axis(result, axis + 1, skipped, per_phase)?));
        }

        let mut shape = b.shape(phases[0].1);
        shape.insert(axis + 2, Size::ONE);
        let zero = b.integer(b.dtype(x), 0)?;
        let mut parts = vec![b.broadcast(zero, &shape)?; pitch];
        for (phase, result) in phases {
            parts[phase] = b.reshape(result, &shape)?;
        }
        let woven = b.push(Op::Concat(axis + 2), &parts)?;
        shape.remove(axis + 2);
        shape[axis + 1] *= pitch;
        let woven = b.reshape(woven, &shape)?;
        b.slice_axis(woven, axis + 1, 0, results)
    }
}

/// Both operands broadcast to the shape of the `results` followed by that of the `terms`.
fn sum_of_products(
    b: &mut Builder,
    [x, y]: [Value; 2],
    results: &[Size],
    terms: &[Size],
    order: Order,
) -> Result<Value> {
    let shape = [results, terms].concat();
    let operands = [b.broadcast(x, &shape)?, b.broadcast(y, &shape)?];
    if terms == [Size::ONE] {
        let product = b.binary(BinaryOp::Mul, operands[0], operands[1])?;
        return b.reshape(product, results);
    }
    b.push(Op::SumOfProducts(terms.len(), order), &operands)
}

fn swap_leading_axes(b: &mut Builder, x: Value) -> Result<Value> {
    b.transpose(x, &[1, 0, 2])
}

/// Whether these matrices are the transposes of ones that lie in memory, unlike windows.
fn is_transposed_buffer(b: &Builder, x: Value) -> bool {
    if !matches!(&b[x].op, Op::Transpose(order) if order[..] == last_axes_swapped(order.len(), 0)[..])
    {
        return false;
    }
    let mut source = b[x].operands[0];
    while let Op::Reshape(_) | Op::Slice { .. } = b[source].op {
        source = b[source].operands[0];
    }
    !b[source].op.is_view()
}

/// The same window view, over a channels-first copy of its image.
fn with_image_by_channels(b: &mut Builder, view: Value) -> Result<Value> {
    let (op, operand) = (b[view].op.clone(), b[view].operands[0]);
    let operand = if let Op::Window(_) = op {
        let rank = b.shape(operand).len();
        let rotated = |by: usize| (0..rank).map(|axis| (axis + by) % rank).collect::<Shape>();
        let planes = b.transpose(operand, &rotated(rank - 1))?;
        let planes = b.push(Op::Copy, &[planes])?;
        b.transpose(planes, &rotated(1))?
    } else {
        with_image_by_channels(b, operand)?
    };
    b.push(op, &[operand])
}

/// Matrices that are repeated for a batch are packed once.
fn without_batch_broadcast(b: &Builder, matrices: Value) -> Value {
    let matrix = |x| b.ty(x).shape.last_chunk::<2>();
    match (&b[matrices].op, &b[matrices].operands[..]) {
        (Op::Broadcast(_), &[source]) if matrix(source) == matrix(matrices) => source,
        _ => matrices,
    }
}
