//! The arguments of one launch: sorted by what the code may assume of them, with variables locked.

use parking_lot::MutexGuard;
use smallvec::SmallVec;
use tensorlift_graph::{Param, ParamKind};
use tensorlift_ir::{Arg, Argument, Tensor};

use crate::{Error, Result, Variable};

/// A launch with up to this many parameters allocates nothing for them.
const INLINE_PARAMS: usize = 16;

/// What a launch is given for one parameter.
#[derive(Clone, Copy, Debug)]
pub enum Operand<'a> {
    /// A value.
    Tensor(&'a Tensor),
    /// A variable. A parameter that wants a tensor gets its present value.
    Variable(&'a Variable),
}

impl<'a> From<&'a Tensor> for Operand<'a> {
    fn from(tensor: &'a Tensor) -> Self {
        Self::Tensor(tensor)
    }
}

pub(super) type Operands<'a> = SmallVec<[Operand<'a>; INLINE_PARAMS]>;

/// An argument with the position of its tensor.
type Bound = Argument<usize, usize>;

#[derive(Default)]
pub(super) struct Binding<'a> {
    bound: SmallVec<[Bound; INLINE_PARAMS]>,
    /// What the executable takes.
    pub arguments: SmallVec<[Tensor; INLINE_PARAMS]>,
    constants: SmallVec<[Tensor; 4]>,
    /// For a launch that writes: each variable, under the first parameter that names it.
    locks: SmallVec<[(usize, MutexGuard<'a, Option<Tensor>>); 4]>,
}

impl<'a> Binding<'a> {
    /// A launch that `writes` holds its variables until the binding is dropped, so that concurrent
    /// steps lose no update. Any other takes snapshots and blocks nobody.
    pub fn bind(
        &mut self,
        params: &[Param],
        operands: &[Operand<'a>],
        writes: bool,
        is_weight: impl Fn(usize) -> bool,
    ) -> Result<()> {
        if params.len() != operands.len() {
            let (expected, given) = (params.len(), operands.len());
            return Err(Error::Request(format!("expected {expected} operands, got {given}")));
        }
        let mut first_use = SmallVec::<[_; INLINE_PARAMS]>::new();
        if writes {
            first_use.extend(0..params.len());
            self.lock(operands, &mut first_use);
        }
        for (position, (param, &operand)) in params.iter().zip(operands).enumerate() {
            let is_variable = param.kind == ParamKind::Variable;
            let tensor = match operand {
                Operand::Tensor(_) if is_variable => {
                    return Err(Error::Request(format!("operand {position} must be a variable")));
                }
                Operand::Tensor(tensor) => Some(tensor.clone()),
                Operand::Variable(variable) if !writes => variable.value(),
                Operand::Variable(_) => match first_use[position] {
                    first if first < position && is_variable => {
                        self.bound.push(Bound::SameVariable(first));
                        continue;
                    }
                    first => self.locked(first).clone(),
                },
            };
            let bound = match (tensor, operand) {
                (None, Operand::Variable(variable)) if !is_variable => {
                    return Err(variable.uninitialised().into());
                }
                (None, _) => Bound::Uninitialized,
                (Some(tensor), _) if param.constant => {
                    self.constants.push(tensor);
                    Bound::Constant(self.constants.len() - 1)
                }
                (Some(tensor), _) => {
                    self.arguments.push(tensor);
                    let kind = match (is_weight(position), is_variable) {
                        (true, _) => Bound::Weight,
                        (false, true) => Bound::Variable,
                        (false, false) => Bound::Input,
                    };
                    kind(self.arguments.len() - 1)
                }
            };
            self.bound.push(bound);
        }
        Ok(())
    }

    /// Locks in the order of addresses, which all launches share, so they cannot deadlock.
    fn lock(&mut self, operands: &[Operand<'a>], first_use: &mut [usize]) {
        let variable = |(position, operand): (usize, &Operand<'a>)| match *operand {
            Operand::Variable(variable) => Some((position, variable)),
            Operand::Tensor(_) => None,
        };
        let mut variables: SmallVec<[_; INLINE_PARAMS]> =
            operands.iter().enumerate().filter_map(variable).collect();
        variables.sort_unstable_by_key(|&(at, variable)| (std::ptr::from_ref(variable), at));
        for uses in variables.chunk_by(|a, b| std::ptr::eq(a.1, b.1)) {
            let (first, variable) = uses[0];
            uses.iter().for_each(|&(position, _)| first_use[position] = first);
            self.locks.push((first, variable.lock()));
        }
        self.locks.sort_unstable_by_key(|lock| lock.0);
    }

    fn locked(&mut self, param: usize) -> &mut Option<Tensor> {
        let at = self.locks.partition_point(|lock| lock.0 < param);
        &mut self.locks[at].1
    }

    /// What the code may assume of each parameter.
    pub fn args(&self) -> impl Iterator<Item = Arg<'_>> + Clone {
        self.bound.iter().map(|x| x.map(|&at| self.arguments[at].ty(), |&at| &self.constants[at]))
    }

    /// The positions of the weights among the arguments.
    pub fn weights(&self) -> impl Iterator<Item = usize> {
        self.bound.iter().filter_map(|x| if let &Bound::Weight(at) = x { Some(at) } else { None })
    }

    /// Makes plain arguments of the weights at the `chosen` positions.
    pub fn demote(&mut self, params: &[Param], chosen: impl Fn(usize) -> bool) {
        for (bound, param) in self.bound.iter_mut().zip(params) {
            *bound = match *bound {
                Bound::Weight(at) if chosen(at) && param.kind == ParamKind::Variable => {
                    Bound::Variable(at)
                }
                Bound::Weight(at) if chosen(at) => Bound::Input(at),
                other => other,
            };
        }
    }

    /// Calls `run` on the arguments, and stores its last results in the `written` variables.
    ///
    /// Those variables donate their buffers to `run`, and get them back if it fails.
    pub fn run_and_commit<E>(
        &mut self,
        written: &[usize],
        run: impl FnOnce(&mut [Tensor]) -> Result<Vec<Tensor>, E>,
    ) -> Result<Vec<Tensor>, E> {
        for &param in written {
            if self.argument_of(param).is_some() {
                *self.locked(param) = None;
            }
        }
        let mut outcome = run(&mut self.arguments);
        for &param in written.iter().rev() {
            let value = match &mut outcome {
                Ok(results) => results.pop(),
                Err(_) => self.argument_of(param).cloned(),
            };
            if value.is_some() {
                *self.locked(param) = value;
            }
        }
        outcome
    }

    fn argument_of(&self, param: usize) -> Option<&Tensor> {
        self.bound[param].at_run_time().map(|at| &self.arguments[at])
    }
}
