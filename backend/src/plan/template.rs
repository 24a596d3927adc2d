//! Puts numbers into a plan: evaluates its sizes, splits its kernels into tasks and places its buffers.

use serde::{Deserialize, Serialize};
use tensorlift_ir::{
    DType, Error, MAX_TENSOR_BYTES, Op, Result, Size, SizeRef, SizeTable, SizeValues, Tensor, Type,
    evaluate_op,
};

use super::describe::KernelTemplate;
use super::{
    Buffer, Chain, ExecutionPlan, KernelCall, Kernels, Place, PointerStart, Routine, Step, Update,
    UpdateAxis, WeightPlan, While, arena,
};
use crate::Summary;
use crate::threads::Pool;

/// A loop is taken to run this often, when guessing whether more threads would help.
const ASSUMED_TRIPS: usize = 16;

/// Everything of a compiled program but its machine code and its weight transforms.
#[derive(Serialize, Deserialize)]
pub(crate) struct PlanTemplate {
    pub sizes: SizeTable,
    pub params: Vec<Type<SizeRef>>,
    pub main: Routine<SizeRef>,
    pub constants: Vec<Constant>,
    pub kernels: Vec<KernelTemplate>,
    /// What the kernels need for each thread.
    pub scratch_bytes: Vec<SizeRef>,
    pub reuse_buffers: bool,
    /// A routine with fewer cycles runs on one thread.
    pub wake_threads_from_cycles: usize,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Constant {
    Tensor(Tensor),
    /// [`Op::Sizes`].
    Sizes(Type, Vec<SizeRef>),
}

impl PlanTemplate {
    /// The plan for values of the symbols that pass the guards, with tasks for this process's cores.
    pub fn instantiate(&self, symbols: &[usize]) -> Result<ExecutionPlan> {
        self.instantiate_for(symbols, Pool::get().cores())
    }

    pub fn instantiate_for(&self, symbols: &[usize], cores: usize) -> Result<ExecutionPlan> {
        let numbers = Numbers { cores, ..Numbers::new(&self.sizes, symbols, self.reuse_buffers)? };
        let constant = |constant: &Constant| match constant {
            Constant::Tensor(tensor) => Ok(tensor.clone()),
            Constant::Sizes(ty, sizes) => {
                let sizes = sizes.iter().map(|&size| Size::from(numbers.values.get(size)));
                evaluate_op(&Op::Sizes(ty.clone(), sizes.collect()), &[], ty)
            }
        };
        Ok(ExecutionPlan {
            params: self.params.iter().map(|ty| numbers.ty(ty)).collect(),
            main: numbers.routine(&self.main)?,
            constants: self.constants.iter().map(constant).collect::<Result<_>>()?,
            scratch_bytes: self.scratch_bytes.iter().map(|&it| numbers.get(it)).max().unwrap_or(0),
        })
    }

    /// The summary of `plan`, which it gave for these symbols.
    pub fn summary(
        &self,
        symbols: &[usize],
        plan: &ExecutionPlan,
        weights: &WeightPlan,
    ) -> Summary {
        let in_arena = plan.main.buffers.iter().filter(|it| matches!(it.place, Place::Arena(_)));
        let prepared =
            weights.preparations.iter().map(|it| &weights.transforms[it.transform].routine);
        let values = self.sizes.evaluate(symbols).expect("they have been evaluated before");
        Summary {
            kernels: self.kernels.iter().map(|kernel| kernel.summary(&values)).collect(),
            code_bytes: 0,
            arena_bytes: plan.main.arena_bytes,
            intermediate_bytes: in_arena.map(|buffer| buffer.bytes).sum(),
            scratch_bytes: plan.scratch_bytes,
            prepared_bytes: prepared.map(|routine| routine.result_types[0].bytes()).sum(),
        }
    }

    /// Roughly the memory that the template and one of its plans hold.
    pub fn size_bytes(&self) -> usize {
        const STEP_BYTES: usize = 1536;
        let bytes = |constant: &Constant| match constant {
            Constant::Tensor(tensor) => tensor.bytes().len(),
            Constant::Sizes(_, sizes) => sizes.len() * DType::I64.size(),
        };
        self.constants.iter().map(bytes).sum::<usize>()
            + self.kernels.len() * STEP_BYTES
            + size_of_val(&self.params[..])
    }
}

/// The value of each size of a template.
pub(super) struct Numbers {
    values: SizeValues,
    reuse_buffers: bool,
    cores: usize,
}

impl Numbers {
    pub fn new(sizes: &SizeTable, symbols: &[usize], reuse_buffers: bool) -> Result<Self> {
        let overflow = || Error::TooLarge(format!("a product of the sizes {symbols:?} overflows"));
        let values = sizes.evaluate(symbols).ok_or_else(overflow)?;
        Ok(Self { values, reuse_buffers, cores: Pool::get().cores() })
    }

    fn get(&self, size: SizeRef) -> usize {
        self.values.get(size) as usize
    }

    fn ty(&self, ty: &Type<SizeRef>) -> Type {
        ty.map(|size| self.get(size))
    }

    pub fn routine(&self, routine: &Routine<SizeRef>) -> Result<Routine> {
        let buffer = |it: &Buffer<SizeRef>| Buffer { place: it.place, bytes: self.get(it.bytes) };
        let mut buffers: Vec<_> = routine.buffers.iter().map(buffer).collect();
        // A chain holds only tiles of its values, but their work is refused all the same.
        check_sizes(&buffers)?;
        let (mut steps, mut cycles) = (Vec::with_capacity(routine.steps.len()), 0usize);
        for step in &routine.steps {
            let (step, step_cycles) = self.step(step, &mut buffers)?;
            steps.push(step);
            cycles = cycles.saturating_add(step_cycles);
        }
        check_sizes(&buffers)?;
        Ok(Routine {
            arena_bytes: arena::place(&mut buffers, &routine.uses, self.reuse_buffers),
            buffers,
            steps,
            uses: Vec::new(),
            results: routine.results.clone(),
            result_types: routine.result_types.iter().map(|ty| self.ty(ty)).collect(),
            in_place: routine.in_place.clone(),
            cycles,
        })
    }

    /// The step and its cycles. A nested routine sets the size of the buffer that is its arena.
    fn step(&self, step: &Step<SizeRef>, buffers: &mut [Buffer]) -> Result<(Step, usize)> {
        let mut nested = |routines: [&Routine<SizeRef>; 2], arena: usize| -> Result<_> {
            let routines = [self.routine(routines[0])?, self.routine(routines[1])?];
            buffers[arena].bytes = routines[0].arena_bytes.max(routines[1].arena_bytes);
            Ok(routines)
        };
        Ok(match step {
            Step::Kernels(step) => self.kernels(step),
            Step::Chain(chain) => {
                let (calls, cycles): (_, Vec<_>) =
                    chain.calls.iter().map(|call| self.call(call)).unzip();
                let counts = Vec::from_iter(chain.counts.iter().map(|&count| self.get(count)));
                let tiles: usize = counts.iter().product();
                let locals =
                    Vec::from_iter(chain.locals.iter().map(|&(id, bytes)| (id, self.get(bytes))));
                let slots = tiles.min(self.cores);
                locals.iter().for_each(|&(id, bytes)| buffers[id].bytes = slots * bytes);
                let cycles =
                    cycles.into_iter().fold(0, usize::saturating_add).saturating_mul(tiles);
                (Step::Chain(Chain { calls, counts, locals, slots }), cycles)
            }
            Step::Evaluate { kernel, op, operands, result } => {
                let typed = |(buffer, ty): &(usize, Type<SizeRef>)| (*buffer, self.ty(ty));
                let (operands, result) =
                    (Vec::from_iter(operands.iter().map(typed)), typed(result));
                let cycles = match op {
                    Op::Library(op, _) => op.cycles(&operands[0].1.shape, &result.1.shape),
                    _ => operands[operands.len() - 1].1.elements(),
                };
                (Step::Evaluate { kernel: *kernel, op: op.clone(), operands, result }, cycles)
            }
            &Step::Update(Update { kernel, source, update, result, ref axes, run_bytes }) => {
                let axis = |axis: &UpdateAxis<SizeRef>| UpdateAxis {
                    start: axis.start,
                    last_start: self.get(axis.last_start),
                    stride_bytes: self.get(axis.stride_bytes),
                    runs: self.get(axis.runs),
                };
                let (axes, run_bytes) = (axes.iter().map(axis).collect(), self.get(run_bytes));
                (Step::Update(Update { kernel, source, update, result, axes, run_bytes }), 0)
            }
            &Step::Check { ok, origin, ref message, ref details } => {
                (Step::Check { ok, origin, message: message.clone(), details: details.clone() }, 0)
            }
            &Step::If { condition, ref args, ref results, ref branches, arena } => {
                let branches = Box::new(nested(branches.each_ref(), arena)?);
                let cycles = branches[0].cycles.max(branches[1].cycles);
                let (args, results) = (args.clone(), results.clone());
                (Step::If { condition, args, results, branches, arena }, cycles)
            }
            Step::While(loops) => {
                let instance = |it: &While<SizeRef>| {
                    let [condition, body] = nested([&it.condition, &it.body], it.arena)?;
                    let (args, state) = (it.args.clone(), it.state.clone());
                    Ok(While { args, state, condition, body, flag: it.flag, arena: it.arena })
                };
                let loops = loops.iter().map(instance).collect::<Result<Vec<_>>>()?;
                let cycles = loops.iter().fold(0, |sum, it| it.body.cycles.saturating_add(sum));
                (Step::While(loops), cycles.saturating_mul(ASSUMED_TRIPS))
            }
        })
    }

    fn kernels(&self, step: &Kernels<SizeRef>) -> (Step, usize) {
        let (mut calls, cycles): (Vec<_>, Vec<_>) =
            step.calls.iter().map(|call| self.call(call)).unzip();
        let total = cycles.iter().copied().fold(0, usize::saturating_add);
        let parallelism = step.calls[0].parallelism.as_ref().expect("a template has it");
        let all = calls.iter().map(KernelCall::tasks);
        let wanted = parallelism.wanted_tasks(total, self.cores).min(all.clone().sum());
        let tasks = all.fold(wanted, usize::max);
        let mut before = 0.0;
        for (call, cycles) in calls.iter_mut().zip(cycles) {
            // Its last task lands where its middle falls among the step's cycles.
            let middle = (before + cycles as f64 / 2.0) / (total as f64 + 1.0);
            call.phase = ((middle * tasks as f64) as usize).min(tasks.saturating_sub(1));
            before += cycles as f64;
        }
        (Step::Kernels(Kernels { calls, tasks }), total)
    }

    fn call(&self, call: &KernelCall<SizeRef>) -> (KernelCall, usize) {
        let parallelism = call.parallelism.as_ref().expect("a template has it");
        let pointer = |pointer: &PointerStart<SizeRef>| PointerStart {
            base: pointer.base,
            offset: self.get(pointer.offset),
            advances: pointer.advances.iter().map(|&advance| self.get(advance)).collect(),
            tile_advances: pointer.tile_advances.iter().map(|&advance| self.get(advance)).collect(),
        };
        let call = KernelCall {
            kernel: call.kernel,
            function: call.function,
            pointers: call.pointers.iter().map(pointer).collect(),
            scalars: call.scalars.iter().map(|&scalar| self.get(scalar)).collect(),
            parallelism: None,
            loops: parallelism.split(|size| self.get(size), self.cores).loops,
            phase: 0,
            bytes: self.get(call.bytes),
        };
        (call, self.get(parallelism.cycles))
    }
}

fn check_sizes(buffers: &[Buffer]) -> Result<()> {
    match buffers.iter().find(|it| it.bytes > MAX_TENSOR_BYTES) {
        Some(Buffer { bytes, .. }) => {
            Err(Error::TooLarge(format!("a tensor of {bytes} bytes is over {MAX_TENSOR_BYTES}")))
        }
        None => Ok(()),
    }
}
