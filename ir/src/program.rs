//! Programs: typed instructions in SSA form.

use std::ops::Index;

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use crate::{Op, Size, Type};

/// The result of the instruction at this position.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Value(pub(crate) u32);

impl Value {
    /// The instruction's position in its program.
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// The graph node that an instruction came from, as a position in a table kept by the caller.
///
/// Names stay out of programs, so that graphs which differ only in names share compiled code.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize,
)]
pub struct Origin(pub u32);

/// One primitive applied to earlier values.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Instr {
    /// The primitive.
    pub op: Op,
    /// Its operands.
    pub operands: SmallVec<[Value; 3]>,
    /// The type of its value. An op without one has an empty `Bool` vector.
    pub ty: Type<Size>,
    /// Where it came from.
    pub origin: Origin,
}

/// An input of a program.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Param {
    /// The type that its argument must have.
    pub ty: Type<Size>,
    /// Whether the argument seldom changes, and never under the same address while it is held. What
    /// depends on weights alone may be computed once for many runs.
    pub weight: bool,
}

/// Allows donation: a result may overwrite an argument of its type that nothing else holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Alias {
    /// The parameter's position.
    pub param: usize,
    /// The result's position.
    pub result: usize,
}

/// A function from tensors to tensors. Made by a [`Builder`](crate::Builder).
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Program {
    pub(crate) params: Vec<Param>,
    pub(crate) instrs: Vec<Instr>,
    pub(crate) results: Vec<Value>,
    pub(crate) aliases: Vec<Alias>,
}

impl Program {
    /// The inputs.
    pub fn params(&self) -> &[Param] {
        &self.params
    }

    /// The instructions. Each comes after its operands.
    pub fn instrs(&self) -> &[Instr] {
        &self.instrs
    }

    /// Every value, in order.
    pub fn values(&self) -> impl DoubleEndedIterator<Item = Value> + use<> {
        (0..self.instrs.len() as u32).map(Value)
    }

    /// The outputs.
    pub fn results(&self) -> &[Value] {
        &self.results
    }

    /// The types of the outputs.
    pub fn result_types(&self) -> Vec<Type<Size>> {
        self.results.iter().map(|&result| self[result].ty.clone()).collect()
    }

    /// The results that may overwrite an argument.
    pub fn aliases(&self) -> &[Alias] {
        &self.aliases
    }

    /// For each value, how often it is an operand or a result.
    pub fn use_counts(&self) -> Vec<usize> {
        let mut uses = vec![0; self.instrs.len()];
        let operands = self.instrs.iter().flat_map(|instr| &instr.operands);
        operands.chain(&self.results).for_each(|value| uses[value.index()] += 1);
        uses
    }

    /// Whether the program holds a check, at any depth.
    pub fn can_fail(&self) -> bool {
        self.instrs.iter().any(|instr| instr.op.can_fail())
    }
}

impl Index<Value> for Program {
    type Output = Instr;

    fn index(&self, value: Value) -> &Instr {
        &self.instrs[value.index()]
    }
}

impl Param {
    /// A parameter that is no weight.
    pub fn new(ty: impl Into<Type<Size>>) -> Self {
        Self { ty: ty.into(), weight: false }
    }
}
