//! Loops whose trip count is a size. They can read and write one row of a stack in each iteration.

use std::ops::Index;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::induction::{self, Induction};
use crate::{BinaryOp, Builder, CompareOp, DType, Instr, Op, Param, Program, Result, Size, Value};

/// The parts of an [`Op::While`] with a known trip count.
pub struct CountedLoop<'a> {
    /// How often the body runs.
    pub trips: Size,
    /// Takes all operands, and gives the next state.
    pub body: &'a Program,
    /// The initial state, and then what does not change.
    pub operands: &'a [Value],
    params: Vec<Option<Induction>>,
    values: Vec<Option<Induction>>,
    invariant: Vec<bool>,
}

/// What a [`CountedLoop`] is to read and give.
#[derive(Default)]
pub struct Stacking {
    /// The state that is kept: a parameter's position, and its next value in the body.
    pub states: Vec<(usize, Value)>,
    /// Parameters that take the rows of a stack, from the last one backwards.
    pub popped: Vec<(usize, Value)>,
    /// Values of the body, each of which is wanted for every iteration.
    pub stacked: Vec<Value>,
    /// Whether the first iteration writes the last row.
    pub reverse: bool,
}

impl<'a> CountedLoop<'a> {
    /// `None` unless the condition bounds induction variables that start from constants or sizes.
    pub fn new(
        b: &impl Index<Value, Output = Instr>,
        condition: &Program,
        body: &'a Program,
        operands: &'a [Value],
    ) -> Option<Self> {
        let params = induction::of_params(b, body, operands);
        let trips = induction::trip_count(condition, &params)?;
        let mut invariant = Vec::<bool>::with_capacity(body.instrs().len());
        for instr in body.instrs() {
            invariant.push(match instr.op {
                Op::Param(position) => position >= body.results().len(),
                Op::Check(_) | Op::If { .. } | Op::While { .. } => false,
                _ => instr.operands.iter().all(|x| invariant[x.index()]),
            });
        }
        let values = induction::of_values(body, &params);
        trips.fits(DType::I32).then_some(Self { trips, body, operands, params, values, invariant })
    }

    /// The value after the loop of a part of the state, if it is an induction variable.
    pub fn final_value(&self, position: usize) -> Option<Size> {
        let dtype = self.body.params()[position].ty.dtype;
        let induction = self.params[position].filter(|it| it.holds_for(self.trips, dtype))?;
        Some(induction.at(self.trips))
    }

    /// Whether a value of the body is the same in every iteration.
    pub fn is_invariant(&self, value: Value) -> bool {
        self.invariant[value.index()]
    }

    /// The operand whose rows a value of the body goes through, all of them, and whether in reverse.
    pub fn source_of(&self, mut value: Value) -> Option<(Value, bool)> {
        let body = self.body;
        while let Op::Reshape(_) = body[value].op {
            value = body[value].operands[0];
        }
        let (Op::DynamicSlice(sizes), &[stack, index, ..]) =
            (&body[value].op, &body[value].operands[..])
        else {
            return None;
        };
        let Op::Param(position) = body[stack].op else { return None };
        let reverse = self.sweeps(stack, sizes, index).filter(|_| self.is_invariant(stack))?;
        Some((self.operands[position], reverse))
    }

    /// For each part of the state, whether the body writes all its rows and reads none.
    pub fn overwritten(&self) -> Vec<bool> {
        let (body, uses) = (self.body, self.body.use_counts());
        let is_overwritten = |(position, &next): (usize, &Value)| {
            let (Op::DynamicUpdate, &[stack, row, index, ..]) =
                (&body[next].op, &body[next].operands[..])
            else {
                return false;
            };
            body[stack].op == Op::Param(position)
                && [stack, next].iter().all(|value| uses[value.index()] == 1)
                && self.sweeps(stack, &body[row].ty.shape, index).is_some()
        };
        body.results().iter().enumerate().map(is_overwritten).collect()
    }

    /// If boxes of these sizes at `index` go through all rows of `stack`, whether they do so in reverse.
    fn sweeps(&self, stack: Value, sizes: &[Size], index: Value) -> Option<bool> {
        let (shape, Induction { start, step }) =
            (&self.body[stack].ty.shape, self.values[index.index()]?);
        let is_in_order = match step {
            1 => start.is(0),
            -1 => start + 1 == self.trips,
            _ => false,
        };
        let is_row = shape[0] == self.trips && sizes[0].is(1) && sizes[1..] == shape[1..];
        (is_in_order && is_row).then_some(step < 0)
    }

    /// Appends the loop. Gives the final value of each of its states, and then its stacks.
    pub fn push(&self, b: &mut Builder, stacking: &Stacking) -> Result<(Vec<Value>, Vec<Value>)> {
        let Stacking { states, popped, stacked, reverse } = stacking;
        let stack_shape = |row: Value| [&[self.trips], &self.body[row].ty.shape[..]].concat();
        let source = |row: Value| self.source_of(row).filter(|it| it.1 == *reverse).map(|it| it.0);
        let mut written = stacked.clone();
        written.retain(|&row| source(row).is_none());
        written.sort_unstable();
        written.dedup();

        // The state is: the kept parts, the stacks being written, and a counter.
        let mut state = Vec::from_iter(states.iter().map(|it| self.operands[it.0]));
        for &row in &written {
            let zero = b.integer(self.body[row].ty.dtype, 0)?;
            state.push(b.broadcast(zero, &stack_shape(row))?);
        }
        if !self.trips.equals(0) {
            state.push(b.integer(DType::I32, 0)?);
            let mut others = self.operands.to_vec();
            popped.iter().for_each(|&(position, stack)| others[position] = stack);
            let positions: Vec<_> =
                (0..others.len()).filter(|&at| states.iter().all(|it| it.0 != at)).collect();
            let operands = [state, positions.iter().map(|&at| others[at]).collect()].concat();
            let counter = states.len() + written.len();

            let (mut inner, params) = b.nested(&operands)?;
            let limit = inner.size(DType::I32, self.trips)?;
            let goes_on = inner.compare(CompareOp::Lt, params[counter], limit)?;
            let condition = Arc::new(inner.finish(&[goes_on]));

            let (mut inner, params) = b.nested(&operands)?;
            let mut arguments = others;
            let given = states.iter().map(|it| it.0).zip(&params);
            given.chain(positions.into_iter().zip(&params[counter + 1..])).for_each(|(at, &it)| {
                arguments[at] = it;
            });
            let stacks = written.iter().copied().zip(params[states.len()..].iter().copied());
            let next = self.iterate(&mut inner, stacking, arguments, stacks, params[counter])?;
            let body = Arc::new(inner.finish(&next));
            state = b.push_with_results(Op::While { condition, body }, &operands)?;
        }
        let stack = |&row: &Value| match source(row) {
            Some(stack) => b.reshape(stack, &stack_shape(row)),
            None => Ok(state[states.len() + written.partition_point(|&it| it < row)]),
        };
        let stacks = stacked.iter().map(stack).collect::<Result<_>>()?;
        Ok((state[..states.len()].to_vec(), stacks))
    }

    /// Appends one iteration, and gives the next state.
    fn iterate(
        &self,
        b: &mut Builder,
        stacking: &Stacking,
        mut arguments: Vec<Value>,
        stacks: impl Iterator<Item = (Value, Value)>,
        counter: Value,
    ) -> Result<Vec<Value>> {
        let from_end = |b: &mut Builder, length: Size| {
            let last = b.size(DType::I32, length - 1)?;
            b.binary(BinaryOp::Sub, last, counter)
        };
        for &(position, _) in &stacking.popped {
            let index = from_end(b, b.shape(arguments[position])[0])?;
            arguments[position] = b.row(arguments[position], index)?;
        }
        let (body, mut copies) = (self.body, FxHashMap::default());
        let stacks: Vec<_> = stacks.collect();
        let checks = body.values().filter(|&value| body[value].op.can_fail());
        let kept = stacking.states.iter().map(|it| it.1);
        let roots = checks.chain(kept.clone()).chain(stacks.iter().map(|it| it.0));
        b.copy_from(body, roots, &arguments, &mut copies)?;

        let mut next: Vec<_> = kept.map(|value| copies[&value]).collect();
        let index = if stacking.reverse { from_end(b, self.trips)? } else { counter };
        for (row, stack) in stacks {
            next.push(b.with_row(stack, index, copies[&row])?);
        }
        let one = b.integer(DType::I32, 1)?;
        next.push(b.binary(BinaryOp::Add, counter, one)?);
        Ok(next)
    }
}

impl Builder {
    /// The slice of `stack` at a scalar index on its first axis, which is dropped.
    pub fn row(&mut self, stack: Value, index: Value) -> Result<Value> {
        let (mut shape, operands) = (self.shape(stack), self.row_start(stack, index)?);
        shape[0] = Size::ONE;
        let row =
            self.push(Op::DynamicSlice(shape.clone()), &[&[stack], &operands[..]].concat())?;
        self.reshape(row, &shape[1..])
    }

    /// `stack` with another [`row`](Self::row).
    pub fn with_row(&mut self, stack: Value, index: Value, row: Value) -> Result<Value> {
        let start = self.row_start(stack, index)?;
        let row = self.reshape(row, &[&[Size::ONE], &self.shape(row)[..]].concat())?;
        match self.shape(stack)[0] {
            Size::ONE => Ok(row),
            _ => self.push(Op::DynamicUpdate, &[&[stack, row], &start[..]].concat()),
        }
    }

    /// Adds an `If` or a `While`, and gives its values.
    pub fn push_with_results(&mut self, op: Op, operands: &[Value]) -> Result<Vec<Value>> {
        let count = op.result_types().len();
        let source = self.push(op, operands)?;
        (0..count).map(|index| self.push(Op::Result(index), &[source])).collect()
    }

    fn row_start(&mut self, stack: Value, index: Value) -> Result<Vec<Value>> {
        let mut start = vec![self.integer(self.dtype(index), 0)?; self.ty(stack).rank()];
        start[0] = index;
        Ok(start)
    }

    /// A new program with a parameter for each of `operands`.
    pub fn nested(&self, operands: &[Value]) -> Result<(Self, Vec<Value>)> {
        let mut inner = Self::new();
        inner.set_origin(self.origin);
        let params = operands.iter().map(|&x| inner.param(Param::new(self.ty(x).clone())));
        let params = params.collect::<Result<_>>()?;
        Ok((inner, params))
    }
}
