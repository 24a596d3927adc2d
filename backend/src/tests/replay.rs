//! An independent check of plans. It follows every access of every task, and tracks which buffer's
//! value each byte of memory holds.

use std::collections::HashMap;
use std::ops::Range;

use tensorlift_ir::{Op, Program};

use crate::loops::{Access, Expr, Function, Stmt};
use crate::passes::Config;
use crate::pipeline;
use crate::plan::{Base, BufferId, ExecutionPlan, KernelCall, Kernels, Place, Routine, Step};

pub fn check_plan(program: &Program, config: &Config) {
    check_plans(program, config, &[Vec::new()]);
}

/// Checks the plan for each of these values of the symbols.
pub fn check_plans(program: &Program, config: &Config, values: &[Vec<usize>]) {
    let (template, weights, functions) =
        pipeline::plan(program, config, 1, &mut |_, _| {}).unwrap();
    for symbols in values {
        let plan = template.instantiate_for(symbols, 3).unwrap();
        for routine in weights.transforms.iter().map(|it| &it.routine).chain([&plan.main]) {
            check_routine(&plan, &functions, routine);
        }
    }
}

fn check_routine(plan: &ExecutionPlan, functions: &[Function], routine: &Routine) {
    let mut replay = Replay { plan, functions, routine, memory: HashMap::new() };
    for (id, buffer) in routine.buffers.iter().enumerate() {
        match buffer.place {
            Place::Param(_) | Place::Const(_) => replay.write_all(id),
            Place::Arena(offset) => {
                assert!(offset + buffer.bytes <= routine.arena_bytes, "outside the arena")
            }
            Place::Result(_) => {}
        }
    }
    routine.steps.iter().for_each(|step| replay.step(step));
    routine.results.iter().for_each(|&id| replay.read_all(id));
}

/// The buffer whose value a byte holds.
type Byte = Option<BufferId>;

struct Replay<'a> {
    plan: &'a ExecutionPlan,
    functions: &'a [Function],
    routine: &'a Routine,
    memory: HashMap<(u8, usize), Vec<Byte>>,
}

impl Replay<'_> {
    /// Takes every allowed donation, since that is the harder case.
    fn bytes(&mut self, id: BufferId, range: Range<isize>) -> &mut [Byte] {
        let buffer = self.routine.buffers[id];
        assert!(
            range.start >= 0 && range.end as usize <= buffer.bytes,
            "{range:?} is outside {buffer:?}"
        );
        let donor = |result| self.routine.in_place.iter().find(|alias| alias.result == result);
        let (region, start) = match buffer.place {
            Place::Arena(offset) => ((0, 0), offset),
            Place::Const(at) => ((1, at), 0),
            Place::Param(at) => ((2, at), 0),
            Place::Result(at) => (donor(at).map_or((3, at), |alias| (2, alias.param)), 0),
        };
        let memory = self.memory.entry(region).or_default();
        memory.resize(memory.len().max(start + buffer.bytes), None);
        &mut memory[start + range.start as usize..start + range.end as usize]
    }

    fn read(&mut self, id: BufferId, range: Range<isize>) {
        let held = self.bytes(id, range).iter().all(|&byte| byte == Some(id));
        assert!(held, "buffer {id} is read where it is not written, or is overwritten");
    }

    fn write(&mut self, id: BufferId, range: Range<isize>) {
        for byte in self.bytes(id, range) {
            assert!(*byte != Some(id), "buffer {id} is written twice");
            *byte = Some(id);
        }
    }

    fn read_all(&mut self, id: BufferId) {
        self.read(id, 0..self.routine.buffers[id].bytes as isize);
    }

    fn write_all(&mut self, id: BufferId) {
        self.write(id, 0..self.routine.buffers[id].bytes as isize);
    }

    /// A step that may read and write in any order.
    fn opaque(&mut self, reads: &[BufferId], writes: &[BufferId]) {
        let mut writes = writes.to_vec();
        writes.dedup();
        writes.iter().for_each(|&id| self.write_all(id));
        reads.iter().chain(&writes).for_each(|&id| self.read_all(id));
    }

    fn nested(&self, routine: &Routine, arena: BufferId) {
        assert!(routine.arena_bytes <= self.routine.buffers[arena].bytes);
        check_routine(self.plan, self.functions, routine);
    }

    fn step(&mut self, step: &Step) {
        match step {
            // Independent calls may run in any order, so they must survive both of these.
            Step::Kernels(Kernels { calls, tasks }) => {
                let before = (calls.len() > 1).then(|| self.memory.clone());
                calls.iter().rev().for_each(|call| self.call(call, 0..call.tasks(), &[]));
                if let Some(before) = before {
                    self.memory = before;
                    for (call, task) in
                        calls.iter().flat_map(|it| (0..*tasks).map(move |task| (it, task)))
                    {
                        self.call(call, call.share(task, *tasks), &[]);
                    }
                }
            }
            // A tile finds nothing of the one that had its slot before.
            Step::Chain(chain) => {
                for tile in (0..chain.tiles()).rev() {
                    for &(id, _) in &chain.locals {
                        self.bytes(id, 0..self.routine.buffers[id].bytes as isize).fill(None);
                    }
                    let position = chain.position(tile, tile % chain.slots);
                    chain.calls.iter().for_each(|call| self.call(call, 0..call.tasks(), &position));
                }
            }
            Step::Evaluate { op, operands, result, .. } => {
                let reads: Vec<_> = operands.iter().map(|operand| operand.0).collect();
                self.read_all(reads[0]);
                self.opaque(&reads[usize::from(matches!(op, Op::Scatter(_)))..], &[result.0]);
            }
            Step::Update(update) => {
                self.read_all(update.source);
                let reads: Vec<_> =
                    update.axes.iter().map(|axis| axis.start.0).chain([update.update]).collect();
                self.opaque(&reads, &[update.result]);
            }
            Step::Check { ok, details, .. } => {
                details.iter().map(|detail| detail.0).chain([*ok]).for_each(|id| self.read_all(id))
            }
            Step::If { condition, args, results, branches, arena } => {
                self.read_all(*condition);
                self.opaque(args, &[&results[..], &[*arena]].concat());
                branches.iter().for_each(|branch| self.nested(branch, *arena));
            }
            Step::While(loops) => {
                let (mut reads, mut writes) = (Vec::new(), Vec::new());
                for step in loops {
                    reads.extend(&step.args);
                    writes
                        .extend(step.state.as_flattened().iter().chain([&step.flag, &step.arena]));
                    self.nested(&step.condition, step.arena);
                    self.nested(&step.body, step.arena);
                }
                self.opaque(&reads, &writes);
            }
        }
    }

    fn call(&mut self, call: &KernelCall, tasks: Range<usize>, position: &[usize]) {
        for task in tasks {
            let mut pointers: Vec<_> =
                call.pointers.iter().map(|pointer| pointer.at(position) as isize).collect();
            let scalars = call.enter_task(task, |pointer, bytes| pointers[pointer] += bytes);
            self.block(call, &self.functions[call.function].body, &mut pointers, &scalars);
        }
    }

    fn block(
        &mut self,
        call: &KernelCall,
        block: &[Stmt],
        pointers: &mut [isize],
        scalars: &[isize],
    ) {
        for stmt in block {
            match stmt {
                // A computed index is clamped by the kernel, so only its first position is followed.
                Stmt::Let(_, Expr::Load(access) | Expr::LoadAt { access, .. }) => {
                    self.access(call, access, pointers, scalars, Self::read)
                }
                Stmt::Store(access, _) => self.access(call, access, pointers, scalars, Self::write),
                Stmt::Loop(nest) => {
                    let mut moved = pointers.to_vec();
                    for _ in 0..nest.trips.get(scalars) {
                        self.block(call, &nest.body, &mut moved, scalars);
                        nest.advances
                            .iter()
                            .for_each(|&(at, bytes)| moved[at] += bytes.get(scalars));
                    }
                    if nest.tail_if.is_none_or(|at| scalars[at] != 0) {
                        self.block(call, &nest.tail, &mut moved, scalars);
                    }
                }
                Stmt::Let(..) | Stmt::Update(..) | Stmt::Prefetch(..) => {}
            }
        }
    }

    fn access(
        &mut self,
        call: &KernelCall,
        access: &Access,
        pointers: &[isize],
        scalars: &[isize],
        touch: fn(&mut Self, BufferId, Range<isize>),
    ) {
        let size = access.dtype.size() as isize;
        let [count, stride] = [access.count, access.lane_stride].map(|it| it.get(scalars));
        let (pieces, length) = match stride {
            0 => (1, size),
            stride if stride == size => (1, size * count),
            _ => (count, size),
        };
        for start in
            (0..pieces).map(|lane| pointers[access.pointer] + access.offset + lane * stride)
        {
            match call.pointers[access.pointer].base {
                Base::Buffer(id) => touch(self, id, start..start + length),
                Base::Scratch => {
                    assert!(start >= 0 && (start + length) as usize <= self.plan.scratch_bytes)
                }
                Base::Zero => panic!("a position is used as an address"),
            }
        }
    }
}
