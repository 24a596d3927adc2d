//! Split-K: computes a GEMM with a long K as a batch of shorter ones, and sums their results.
//!
//! The operands of a part stay in the cache, and its accumulators round less.

use tensorlift_ir::{BinaryOp, Builder, Op, ReduceOp, Result, Shape, Size, Sizes, Value};

use super::reductions::combine_parts;
use crate::target::Target;

type Dot<'a> = &'a dyn Fn(&mut Builder, Value, Value) -> Result<Value>;

/// The axes that K is made of. A split inside an axis of a window view would force a copy.
pub(super) enum KLayout {
    Plain,
    /// A convolution's taps and channels.
    Taps(Sizes),
    /// The positions of windows, as in a filter's gradient. Each step there fetches a cache line.
    Positions {
        axes: Sizes,
        overlap: bool,
    },
}

impl KLayout {
    pub fn of(b: &Builder, left: Value) -> Self {
        let depth = b.ty(left).shape.last().copied();
        let mut source = left;
        while let Op::Reshape(_) | Op::Transpose(_) = b[source].op {
            source = b[source].operands[0];
        }
        let Op::Window(_) = b[source].op else { return Self::Plain };
        let shape = b.shape(source);
        let overlap =
            b.ty(source).elements().estimate() > b.ty(b[source].operands[0]).elements().estimate();
        (1..=shape.len())
            .map(|end| &shape[..end])
            .find(|axes| Some(axes.iter().product()) == depth)
            .map_or(Self::Plain, |axes| Self::Positions { axes: axes.into(), overlap })
    }

    /// The product of `left` and `right`, with `dot` for each batch of parts.
    pub fn split_k(
        &self,
        b: &mut Builder,
        target: &Target,
        left: Value,
        right: Value,
        dot: Dot,
    ) -> Result<Value> {
        let axis = b.shape(left).len() - 2;
        let [k, n] = [b.shape(right)[axis], b.shape(right)[axis + 1]];
        let axes = match self {
            _ if !b.dtype(left).is_float() => return dot(b, left, right),
            Self::Plain | Self::Taps(_) if k.less_than(target.split_k_from) => {
                return dot(b, left, right);
            }
            Self::Plain => &[k][..],
            Self::Taps(axes) | Self::Positions { axes, .. } => axes,
        };
        let ([outer, extent, inner], group) = parts_of(axes, wanted_terms(target, n));
        if outer.is(1) && ((extent / group).is(0) || extent.is(group as i64)) {
            return dot(b, left, right);
        }

        let swap = Op::Transpose(last_axes_swapped(axis + 2, 0).to_vec());
        let left = if b[left].op == swap { b[left].operands[0] } else { b.push(swap, &[left])? };
        let mut sum = |start: Size, groups: Size, group: Size| {
            let [left, right] = [left, right].map(|x| {
                let shape = b.shape(x);
                let with_k = |k: &[Size]| [&shape[..axis], k, &shape[axis + 1..]].concat();
                let x = b.reshape(x, &with_k(&[outer, extent * inner]))?;
                let x = b.slice_axis(x, axis + 1, start * inner, groups * group * inner)?;
                b.reshape(x, &with_k(&[outer * groups, group * inner]))
            });
            let left = b.transpose(left?, &last_axes_swapped(axis + 3, 0))?;
            let partial = dot(b, left, right?)?;
            combine_parts(b, target, ReduceOp::Sum, partial, axis)
        };
        let (groups, left_over) = (extent / group, extent % group);
        let whole = (!groups.is(0)).then(|| sum(Size::ZERO, groups, group.into()));
        let rest = (!left_over.is(0)).then(|| sum(groups * group, Size::ONE, left_over));
        match (whole.transpose()?, rest.transpose()?) {
            (Some(whole), Some(rest)) => b.binary(BinaryOp::Add, whole, rest),
            (whole, rest) => Ok(whole.or(rest).expect("K is not empty")),
        }
    }
}

/// The terms in each whole part of a product of floats whose K is one axis.
pub(super) fn plain_part(target: &Target, k: usize, n: usize) -> usize {
    if k < target.split_k_from { k } else { wanted_terms(target, n.into()).min(k) }
}

fn wanted_terms(target: &Target, n: Size) -> usize {
    let is_wide = n.at_least(target.split_k_long_from_columns);
    if is_wide { target.split_k_long_part } else { target.split_k_short_part }
}

/// Where parts of about `wanted` terms end: after a group of so many steps along one axis. Gives the
/// product of the axes outside that one, its extent and the product of those inside. No rule here asks
/// for a divisor, so the guards are few.
fn parts_of(axes: &[Size], wanted: usize) -> ([Size; 3], usize) {
    let inside = |axis: usize| axes[axis + 1..].iter().product::<Size>();
    let fits = |&axis: &usize| inside(axis).at_most(2 * wanted);
    let axis = (0..axes.len()).find(fits).expect("nothing lies inside the last axis");
    let mut group = 1;
    while group < wanted && (inside(axis) * 2 * group).at_most(wanted) {
        group *= 2;
    }
    ([axes[..axis].iter().product(), axes[axis], inside(axis)], group)
}

/// The permutation that swaps the two axes before the last `trailing` ones.
pub(super) fn last_axes_swapped(rank: usize, trailing: usize) -> Shape {
    let mut order: Shape = (0..rank).collect();
    order.swap(rank - trailing - 2, rank - trailing - 1);
    order
}
