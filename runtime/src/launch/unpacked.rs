//! Leaves huge weights unpacked for the first launches, if only a few rows are multiplied by them.
//!
//! Such a product is bound by reading its matrix, so a packed copy on new pages takes as long as
//! many products. A program that calls a model a few times should not wait for that copy, nor hold it.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use tensorlift_graph::Subgraph;
use tensorlift_ir::{Arg, Op, Program, Tensor, Type, Value};

use super::binding::Binding;
use crate::compile::lower;

/// These lose about as much time as packing takes.
const UNPACKED_LAUNCHES: usize = 7;

const MAX_ROWS: usize = 32;

/// Less is packed sooner than the cluster is compiled a second time.
const MIN_BYTES: usize = 32 << 20;
const MIN_BYTES_PER_NODE: usize = 1 << 20;

#[derive(Default)]
pub(super) struct UnpackedWeights {
    launches: AtomicUsize,
    /// The first launch's argument types, and the positions of those weights among them.
    first: OnceLock<Option<(Vec<Type>, Vec<usize>)>>,
}

impl UnpackedWeights {
    /// Makes them plain arguments, if this is one of the first launches and has the same types.
    pub fn apply(&self, subgraph: &Subgraph, binding: &mut Binding<'_>) {
        if self.launches.load(Relaxed) >= UNPACKED_LAUNCHES {
            return;
        }
        match self.first.get_or_init(|| choose(subgraph, binding)) {
            Some((types, weights)) if binding.arguments.iter().map(Tensor::ty).eq(types) => {
                self.launches.fetch_add(1, Relaxed);
                binding.demote(subgraph.params(), |at| weights.contains(&at));
            }
            _ => self.launches.store(UNPACKED_LAUNCHES, Relaxed),
        }
    }
}

fn choose(subgraph: &Subgraph, binding: &Binding<'_>) -> Option<(Vec<Type>, Vec<usize>)> {
    let least = MIN_BYTES.max(subgraph.function().total_nodes() * MIN_BYTES_PER_NODE);
    let arguments = &binding.arguments;
    let are_huge = |positions: &[usize]| {
        positions.iter().map(|&at| arguments[at].ty().bytes()).sum::<usize>() >= least
    };
    let mut weights =
        Vec::from_iter(binding.weights().filter(|&at| !arguments[at].is_only_packed()));
    if !are_huge(&weights) {
        return None;
    }
    let lowered = lower(subgraph, &Vec::from_iter(binding.args().map(Arg::to_symbolic))).ok()?;
    let has_other_readers = other_readers(&lowered.program);
    weights.retain(|&at| !has_other_readers[at]);
    are_huge(&weights).then(|| (arguments.iter().map(|it| it.ty().clone()).collect(), weights))
}

/// For each parameter, whether anything reads it but a product of few rows.
fn other_readers(program: &Program) -> Vec<bool> {
    let mut found = vec![false; program.params().len()];
    let mut params = Vec::<Option<usize>>::new();
    for instr in program.instrs() {
        let rows = |x: Value| program[x].ty.exact().shape.iter().rev().skip(1).product::<usize>();
        let (param, read) = match (&instr.op, &instr.operands[..]) {
            (&Op::Param(at), _) => (Some(at), &[][..]),
            (Op::Reshape(_), [x]) => (params[x.index()], &[][..]),
            (Op::Dot, &[left, _]) if rows(left) <= MAX_ROWS => (None, &instr.operands[..1]),
            (_, operands) => (None, operands),
        };
        read.iter().filter_map(|x| params[x.index()]).for_each(|at| found[at] = true);
        params.push(param);
    }
    found
}
