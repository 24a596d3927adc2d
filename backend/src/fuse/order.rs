//! Two topological orders of fusion groups: one to merge them in, and one to run them in.

use std::collections::BTreeSet;

use rustc_hash::{FxHashMap, FxHashSet};
use tensorlift_ir::{Alias, Op, Program, Value};

use super::{Group, owner};

/// Freeing less than this is no reason to run a group before it is needed.
const MIN_FREED_BYTES: usize = 64 << 10;

/// Each group as early as it can be, so that small side inputs come before the kernels that need them.
pub(super) fn by_depth(program: &Program, groups: Vec<Group>) -> Vec<Group> {
    let mut ready = vec![0; program.instrs().len()];
    let mut ranked = Vec::with_capacity(groups.len());
    let reads = Vec::from_iter(groups.iter().map(|group| group.reads(program)));
    let read: FxHashSet<_> = reads.iter().flatten().copied().collect();
    let is_final_update = |value: Value| {
        matches!(program[value].op, Op::DynamicUpdate | Op::Scatter(_)) && !read.contains(&value)
    };
    for (group, reads) in groups.into_iter().zip(&reads) {
        let depth = reads.iter().map(|x| ready[x.index()]).max().unwrap_or(0);
        for buffer in group.writes() {
            ready[buffer.index()] = ready[buffer.index()].max(depth + 1);
        }
        // A GEMM goes last at its depth, so that its epilogue can read the others' results.
        let is_product = matches!(&group, Group::Kernel(nest) if nest.has_products());
        // It can work in place only after all that reads the old value.
        let depth = if group.instr().is_some_and(is_final_update) { usize::MAX } else { depth };
        ranked.push(((depth, is_product), group));
    }
    ranked.sort_by_key(|(rank, _)| *rank);
    ranked.into_iter().map(|(_, group)| group).collect()
}

/// Each group just before it is needed, which keeps buffers short-lived and in cache. A group that
/// frees about as much as it allocates runs as soon as it can: a weight's gradient would otherwise keep
/// its layer's activations until the backward pass has ended.
///
/// Steps that may stop the run come first, and the readers of a parameter before the result that may overwrite it.
pub(super) fn by_demand(program: &Program, aliases: &[Alias], groups: Vec<Group>) -> Vec<Group> {
    let reads: Vec<BTreeSet<_>> =
        groups.iter().map(|group| group.reads(program).into_iter().collect()).collect();
    let mut writers = FxHashMap::<Value, Vec<usize>>::default();
    let mut param_readers = vec![Vec::new(); program.params().len()];
    for (at, group) in groups.iter().enumerate() {
        group.writes().into_iter().for_each(|buffer| writers.entry(buffer).or_default().push(at));
        for &buffer in &reads[at] {
            if let Op::Param(index) = program[buffer].op {
                param_readers[index].push(at);
            }
        }
    }
    let writers_of = |value| writers.get(&owner(program, value)).into_iter().flatten().copied();
    let mut needs: Vec<Vec<usize>> = reads
        .iter()
        .map(|buffers| buffers.iter().copied().flat_map(writers_of).collect())
        .collect();
    for alias in aliases {
        for writer in writers_of(program.results()[alias.result]) {
            needs[writer].extend(&param_readers[alias.param]);
        }
    }
    // Only earlier groups count, which rules out cycles. The latest, and so deepest, is visited first.
    for (at, needs) in needs.iter_mut().enumerate() {
        needs.retain(|&other| other < at);
        needs.sort_unstable();
    }

    let checks = groups.iter().enumerate().filter_map(|(at, group)| {
        group.instr().filter(|_| group.may_stop(program)).map(|instr| (instr, at))
    });
    let mut checks: Vec<_> = checks.collect();
    checks.sort_unstable();
    let last_check = checks.last().map(|&(_, at)| at);
    let results = program.results().iter().copied().flat_map(writers_of);
    let mut stack: Vec<_> = checks.into_iter().map(|(_, at)| at).chain(results).collect();
    stack.reverse();

    // For each intermediate buffer, the groups that have yet to read it.
    let kept: FxHashSet<_> = program.results().iter().map(|&x| owner(program, x)).collect();
    let mut readers = FxHashMap::<Value, BTreeSet<usize>>::default();
    for (at, buffers) in reads.iter().enumerate() {
        for &buffer in buffers.iter().filter(|x| writers.contains_key(x) && !kept.contains(x)) {
            readers.entry(buffer).or_default().insert(at);
        }
    }
    let mut unvisited = needs.clone();
    let mut waiting: Vec<_> = groups.into_iter().map(Some).collect();
    let mut ordered = Vec::with_capacity(waiting.len());
    while let Some(&at) = stack.last() {
        if let Some(other) = unvisited[at].pop() {
            stack.push(other);
            continue;
        }
        let Some(group) = stack.pop().and_then(|at| waiting[at].take()) else { continue };
        for buffer in &reads[at] {
            readers.entry(*buffer).and_modify(|rest| _ = rest.remove(&at));
        }
        let bytes = |buffer: &Value| program[*buffer].ty.bytes().estimate();
        let is_checked = last_check.is_none_or(|check| waiting[check].is_none());
        let frees_memory = |&next: &usize| {
            let Some(kernel @ Group::Kernel(_)) = &waiting[next] else { return false };
            // Each reader counts for an equal share of a buffer.
            let share = |buffer| Some(bytes(buffer) / readers.get(buffer)?.len());
            let (freed, writes) = (reads[next].iter().filter_map(share).sum(), kernel.writes());
            MIN_FREED_BYTES.max(writes.iter().map(bytes).sum::<usize>() / 4 * 3) <= freed
                && (is_checked || !writes.iter().any(|buffer| kept.contains(buffer)))
                && needs[next].iter().all(|&other| waiting[other].is_none())
        };
        let touched = reads[at].iter().copied().chain(group.writes());
        let large = touched.filter(|buffer| bytes(buffer) >= MIN_FREED_BYTES);
        stack.extend(large.filter_map(|x| readers.get(&x)).flatten().copied().filter(frees_memory));
        ordered.push(group);
    }
    ordered
}

/// The most bytes that the groups' own buffers hold at once, if they run in this order.
pub(super) fn peak_bytes(program: &Program, groups: &[Group]) -> usize {
    let bytes = |buffer: Value| program[buffer].ty.bytes().estimate() as u128;
    let mut first_writes = FxHashMap::default();
    for (at, group) in groups.iter().enumerate().rev() {
        first_writes.extend(group.writes().into_iter().map(|buffer| (buffer, at)));
    }
    // Backwards, a buffer lives from its last use to its first write.
    let (mut live, mut peak, mut seen) = (0, 0, FxHashSet::default());
    let mut starting = vec![0; groups.len()];
    let mut results: Vec<_> = program.results().iter().map(|&x| owner(program, x)).collect();
    for (at, group) in groups.iter().enumerate().rev() {
        for buffer in results.drain(..).chain(group.reads(program)).chain(group.writes()) {
            if let Some(&first) = first_writes.get(&buffer)
                && seen.insert(buffer)
            {
                live += bytes(buffer);
                starting[first] += bytes(buffer);
            }
        }
        peak = peak.max(live);
        live -= starting[at];
    }
    peak.try_into().unwrap_or(usize::MAX)
}
