//! Packs the right side of a GEMM into panels, and tells a load how to do so beforehand.

use tensorlift_ir::{
    Builder, DType, Op, Padding, Panels, Param, Program, Result, Shape, Size, Type, Value, sizes,
};

use super::split_k::{last_axes_swapped, plain_part};
use super::{Config, Pass, winograd};

/// A second copy of a smaller weight costs less than reserving pages for it.
const LOAD_PACKED_FROM_BYTES: usize = 32 << 10;

/// `[batch.., k, n]` as `[batch.., panels, k, width]`, the last panel filled up with zeros.
pub(super) fn pack(b: &mut Builder, matrices: Value, width: usize) -> Result<Value> {
    let shape = b.shape(matrices);
    let (batch, &[k, n]) = shape.split_last_chunk().expect("a matrix has two axes");
    let last = shape.len() - 1;
    // Unless `n` is a multiple of the width, the last panel holds from one column to all.
    let is_even = Size::from(width).divides(n);
    let panels = n.div_ceil(width) - i32::from(!is_even);
    let mut parts = Vec::new();
    if !panels.is(0) {
        let whole = b.slice_axis(matrices, last, 0, panels * width)?;
        let whole = b.reshape(whole, &[batch, &sizes![k, panels, width]].concat())?;
        parts.push(b.transpose(whole, &last_axes_swapped(shape.len() + 1, 1))?);
    }
    if is_even {
        return b.push(Op::Copy, &parts);
    }
    let mut paddings = vec![Padding::default(); shape.len()];
    paddings[last].high = (panels + 1) * width - n;
    let rest = b.slice_axis(matrices, last, panels * width, n - panels * width)?;
    let rest = b.pad_with_zeros(rest, &paddings)?;
    parts.push(b.reshape(rest, &[batch, &sizes![1, k, width]].concat())?);
    b.push(Op::Concat(batch.len()), &parts)
}

/// A product as a batch of narrower ones. Contraction then packs each group of columns just before
/// its product, so that the packed matrix never reaches main memory.
pub(super) fn by_column_groups(
    b: &mut Builder,
    left: Value,
    right: Value,
    group: usize,
    width: usize,
) -> Result<Value> {
    let shape = b.shape(left);
    let (batch, &[m, k]) = shape.split_last_chunk().expect("a matrix has two axes");
    let (last, batched) = (shape.len() - 1, |sizes: &[Size]| [batch, sizes].concat());
    let (n, swap) = (b.shape(right)[last].exact(), last_axes_swapped(last + 2, 1));
    let mut parts = Vec::new();
    for (start, groups, columns) in [(0, n / group, group), (n - n % group, 1, n % group)] {
        if columns > 0 {
            let right = b.slice_axis(right, last, start, groups * columns)?;
            let right = b.reshape(right, &batched(&sizes![k, groups, columns]))?;
            let right = b.transpose(right, &swap)?;
            let left = b.reshape(left, &batched(&sizes![1, m, k]))?;
            let left = b.broadcast(left, &batched(&sizes![groups, m, k]))?;
            let panels = pack(b, right, width)?;
            let products = b.push(Op::PanelDot(columns.into()), &[left, panels])?;
            let products = b.transpose(products, &swap)?;
            parts.push(b.reshape(products, &batched(&sizes![m, groups * columns]))?);
        }
    }
    b.push(Op::Concat(last), &parts)
}

/// The panels that products will want of a weight, which is a matrix or a convolution's filter. There
/// are none if they will want its rows, or if that depends on the other operand.
pub(crate) fn expected_panels(weight: &Type, config: &Config) -> Vec<Panels> {
    let (target, dtype) = (&config.target, weight.dtype);
    let is_plain = match dtype {
        DType::F32 => !config.rounds_operands() && !winograd::suits(&weight.shape, target),
        dtype => dtype == DType::F64,
    };
    let packs = config.runs(Pass::Pack) && config.runs(Pass::Prepare);
    let columns = weight.shape.last().copied().unwrap_or(1);
    let is_large =
        weight.bytes() >= LOAD_PACKED_FROM_BYTES && columns > target.arithmetic_lanes(dtype);
    if !(is_plain && packs && is_large) {
        return Vec::new();
    }
    let k = weight.elements() / columns;
    let rows = plain_part(target, k, columns);
    // A filter is split between its taps, and a product of one term is no GEMM.
    if (rows < k && weight.rank() > 2) || k == 1 || k % rows == 1 {
        return Vec::new();
    }
    let part = |(first_row, matrices, rows): (usize, usize, usize)| {
        let width = target.panel_width(dtype, rows.into(), columns.into());
        Panels { start: first_row * columns, matrices, rows, columns, width }
    };
    let parts = [(0, k / rows, rows), (k - k % rows, 1, k % rows)];
    parts.into_iter().filter(|&(.., rows)| rows > 0).map(part).collect()
}

/// What a weight transform gives, if it does nothing but [`pack`] a part of its one argument.
pub(crate) fn packed_by(transform: &Program) -> Option<Panels> {
    let (&[_], &[result]) = (transform.params(), transform.results()) else { return None };
    let shape = transform[result].ty.exact().shape;
    let (batch, &[_, rows, width]) = shape.split_last_chunk()?;
    let mut chain =
        std::iter::successors(Some(result), |&x| transform[x].operands.first().copied());
    let (source, start) = chain.find_map(|x| Some((x, run_start(transform, x)?)))?;
    let (ty, matrices) = (transform[source].ty.exact(), batch.iter().product::<usize>());
    let columns = ty.elements().checked_div(matrices * rows).filter(|&n| n > 0)?;

    let mut b = Builder::new();
    let shape = [batch, &[rows, columns]].concat();
    let param = b.param(Param { ty: Type::new(ty.dtype, &shape).into(), weight: true }).ok()?;
    let packed = pack(&mut b, param, width).ok()?;
    let expected = b.finish(&[packed]);
    let mut pairs = vec![(packed, result)];
    while let Some((x, y)) = pairs.pop() {
        let (wanted, found) = (&expected[x], &transform[y]);
        let is_same =
            if x == param || matches!(wanted.op, Op::Reshape(_) if wanted.operands[0] == param) {
                run_start(transform, y) == Some(start)
            } else {
                pairs.extend(wanted.operands.iter().copied().zip(found.operands.iter().copied()));
                wanted.op == found.op && wanted.operands.len() == found.operands.len()
            };
        if !is_same || wanted.ty != found.ty {
            return None;
        }
    }
    Some(Panels { start, matrices, rows, columns, width })
}

/// The position of a value's first element in a parameter, if all of them lie there in a row.
fn run_start(program: &Program, mut value: Value) -> Option<usize> {
    let mut start = 0;
    loop {
        let Some(&operand) = program[value].operands.first() else {
            return matches!(program[value].op, Op::Param(_)).then_some(start);
        };
        let (from, to) = (program[operand].ty.exact().shape, program[value].ty.exact().shape);
        match &program[value].op {
            Op::Reshape(_) => {}
            Op::Transpose(order) if order.iter().filter(|&&axis| from[axis] > 1).is_sorted() => {}
            Op::Slice { starts, steps, .. } if steps.iter().all(|&step| step == 1) => {
                let mut inner = from.iter().zip(&to).skip_while(|&(_, &size)| size == 1).skip(1);
                inner.all(|(whole, part)| whole == part).then_some(())?;
                let starts = Shape::from_iter(starts.iter().map(|start| start.exact()));
                start += starts.iter().zip(&from).fold(0, |at, (start, size)| at * size + start);
            }
            _ => return None,
        }
        value = operand;
    }
}
