//! Sinks a backward loop's sums over its iterations to after the loop.
//!
//! A weight's gradient is a sum of one small product for each step. With the operands stacked, it is
//! one deep GEMM. The loop that remains treats each example alone, so it can be tiled by its batch.
//! This changes the order of those sums.

use rustc_hash::FxHashMap;
use tensorlift_ir::{
    BinaryOp, Builder, CountedLoop, DType, Instr, Op, Program, ReduceOp, Result, ScalarOp, Size,
    Stacking, Value,
};

use super::Config;
use super::rewrite::{map_nested, rewrite};
use crate::target::Target;

const ADD: Op = Op::Map(ScalarOp::Binary(BinaryOp::Add));

/// Keeps the search for a term's parts short.
const MAX_REARRANGEMENTS: usize = 4;

pub(super) fn sink_sums(program: &Program, config: &Config) -> Result<Program> {
    // The results of each changed loop. The key stands for the loop in the new program.
    let mut results = FxHashMap::<Value, Vec<Value>>::default();
    rewrite(program, |b, old, operands| {
        let op = map_nested(&program[old].op, |nested| sink_sums(nested, config))?;
        if let Op::While { condition, body } = &op
            && let Some(counted) = CountedLoop::new(b, condition, body, operands)
            && let Some(sunk) = sink(b, &counted, condition, &config.target)?
        {
            let key = b.integer(DType::I32, 0)?;
            results.insert(key, sunk);
            return Ok(key);
        }
        match op {
            Op::Result(index) if let Some(sunk) = results.get(&operands[0]) => Ok(sunk[index]),
            op => b.push(op, operands),
        }
    })
}

/// A term that each iteration adds to a part of the state.
struct Term {
    state: usize,
    value: Value,
    /// The values to stack for it.
    rows: Vec<Value>,
}

/// Appends the loop without the sums that gain from sinking, and then those. Gives its results.
fn sink(
    b: &mut Builder,
    counted: &CountedLoop<'_>,
    condition: &Program,
    target: &Target,
) -> Result<Option<Vec<Value>>> {
    let body = counted.body;
    let sums = accumulators(body, condition);
    let term = |state, &value: &Value| {
        Some(Term { state, value, rows: rows(counted, value, target, MAX_REARRANGEMENTS)? })
    };
    let terms = |(state, all): &(usize, Vec<Value>)| -> Option<Vec<Term>> {
        all.iter().map(|value| term(*state, value)).collect()
    };
    let terms: Vec<_> = sums.iter().filter_map(terms).flatten().collect();
    let stacked: Vec<_> = terms.iter().flat_map(|term| term.rows.clone()).collect();
    let Some((_, reverse)) = body.values().find_map(|value| counted.source_of(value)) else {
        return Ok(None);
    };
    let is_read = |value: &Value| counted.source_of(*value).is_some_and(|it| it.1 == reverse);
    let bytes = |mut values: Vec<Value>| {
        values.sort_unstable();
        values.dedup();
        values.into_iter().map(|value| body[value].ty.bytes()).sum::<Size>()
    };
    let is_slice = |value: &Value| matches!(body[*value].op, Op::DynamicSlice(_));
    // The new stacks are at most twice as large as those that the loop reads.
    let (read, new) = (
        bytes(body.values().filter(is_slice).filter(is_read).collect()),
        bytes(stacked.iter().copied().filter(|value| !is_read(value)).collect()),
    );
    if !terms.iter().any(|term| body[term.value].op == Op::Dot) || !new.at_most(read * 2) {
        return Ok(None);
    }

    let mut states: Vec<_> = body.results().iter().copied().enumerate().collect();
    states.retain(|&(state, _)| terms.iter().all(|term| term.state != state));
    let stacking = Stacking { states, popped: Vec::new(), stacked, reverse };
    let (finals, stacks) = counted.push(b, &stacking)?;
    let mut results = counted.operands[..body.results().len()].to_vec();
    stacking.states.iter().zip(finals).for_each(|(&(state, _), last)| results[state] = last);
    let mut stacks = stacks.into_iter();
    for Term { state, value, .. } in terms {
        b.set_origin(body[value].origin);
        let sum = sum_over_steps(b, body, value, &mut stacks)?;
        results[state] = b.binary(BinaryOp::Add, results[state], sum)?;
    }
    Ok(Some(results))
}

/// The parts of the state that are only added to, each with its terms.
fn accumulators(body: &Program, condition: &Program) -> Vec<(usize, Vec<Value>)> {
    let uses = body.use_counts();
    let tested = condition.live_values(condition.effects(), |_| false);
    let accumulator = |(state, &next): (usize, &Value)| {
        let (mut pending, mut terms) = (vec![next], Vec::new());
        while let Some(value) = pending.pop() {
            (uses[value.index()] == 1).then_some(())?;
            if body[value].op == ADD {
                pending.extend(body[value].operands.iter().rev());
            } else {
                terms.push(value);
            }
        }
        terms.remove(terms.iter().position(|&value| body[value].op == Op::Param(state))?);
        let is_tested = tested.iter().any(|&value| condition[value].op == Op::Param(state));
        let is_wide = matches!(body[next].ty.dtype, DType::F32 | DType::F64);
        (is_wide && !is_tested).then_some((state, terms))
    };
    body.results().iter().enumerate().filter_map(accumulator).collect()
}

/// What to stack in order to sum `term` over all iterations afterwards.
fn rows(
    counted: &CountedLoop<'_>,
    term: Value,
    target: &Target,
    depth: usize,
) -> Option<Vec<Value>> {
    let body = counted.body;
    let rows = match (&body[term].op, &body[term].operands[..]) {
        (Op::Dot, &[left, right]) if body[term].ty.rank() == 2 => {
            // A deeper product is efficient as it is.
            body[right].ty.shape[0].at_most(target.max_sunk_depth).then_some(())?;
            vec![transposed(body, left).unwrap_or(left), right]
        }
        (Op::Reduce(ReduceOp::Sum, _), &[operand]) => vec![operand],
        (op, parts) if rearranges(op) && depth > 0 => {
            let parts = parts.iter().map(|&part| rows(counted, part, target, depth - 1));
            parts.collect::<Option<Vec<_>>>()?.concat()
        }
        _ => return None,
    };
    (!rows.iter().any(|&row| counted.is_invariant(row))).then_some(rows)
}

/// Whether the op may as well follow the sum, like the join of a GRU's two bias gradients.
fn rearranges(op: &Op) -> bool {
    matches!(op, Op::Reshape(_) | Op::Transpose(_) | Op::Concat(_))
}

/// The matrix that `value` is the transpose of.
fn transposed(body: &Program, value: Value) -> Option<Value> {
    matches!(body[value].op, Op::Transpose(_)).then(|| body[value].operands[0])
}

/// Takes the stacks of the term's [`rows`], in their order.
fn sum_over_steps(
    b: &mut Builder,
    body: &Program,
    term: Value,
    stacks: &mut dyn Iterator<Item = Value>,
) -> Result<Value> {
    let Instr { op, operands, .. } = &body[term];
    if rearranges(op) {
        let parts = operands.iter().map(|&part| sum_over_steps(b, body, part, stacks));
        let parts = parts.collect::<Result<Vec<_>>>()?;
        return b.push(op.clone(), &parts);
    }
    let stacks = Vec::from_iter(stacks.take(operands.len()));
    if let Op::Reduce(op, axes) = op {
        let axes: Vec<_> = [0].into_iter().chain(axes.iter().map(|axis| axis + 1)).collect();
        return b.reduce(*op, stacks[0], &axes);
    }
    let left = match transposed(body, operands[0]) {
        Some(_) => stacks[0],
        None => b.transpose(stacks[0], &[0, 2, 1])?,
    };
    let mut matrix = |stack: Value| {
        let shape = b.shape(stack);
        b.reshape(stack, &[shape[0] * shape[1], shape[2]])
    };
    let (left, right) = (matrix(left)?, matrix(stacks[1])?);
    let left = b.transpose(left, &[1, 0])?;
    b.push(Op::Dot, &[left, right])
}
