//! Runs the kernels of plans with each buffer against an inaccessible page.
#![allow(unsafe_code)]

use std::ptr;

use rand::rngs::SmallRng;
use rand::{RngCore, SeedableRng};
use region::{Allocation, Protection};
use tensorlift_ir::Program;

use crate::emit::Code;
use crate::passes::Config;
use crate::pipeline;
use crate::plan::{Base, ExecutionPlan, KernelCall, Routine, Step};

/// Bytes with an inaccessible page right before them or right after.
pub struct Guarded {
    pages: Allocation,
    start: usize,
    len: usize,
}

impl Guarded {
    pub fn new(bytes: &[u8], touches_end: bool) -> Self {
        let page = region::page::size();
        let inner = bytes.len().next_multiple_of(page).max(page);
        let pages = region::alloc(inner + 2 * page, Protection::NONE).unwrap();
        let start = page + if touches_end { inner - bytes.len() } else { 0 };
        let mut guarded = Self { pages, start, len: bytes.len() };
        // SAFETY: both ranges lie inside the new allocation.
        unsafe {
            let first = guarded.pages.as_ptr::<u8>().add(page);
            region::protect(first, inner, Protection::READ_WRITE).unwrap();
            guarded.pointer().copy_from(bytes.as_ptr(), bytes.len());
        }
        guarded
    }

    pub fn pointer(&mut self) -> *mut u8 {
        self.pages.as_mut_ptr::<u8>().wrapping_add(self.start)
    }

    pub fn bytes(&mut self) -> &[u8] {
        // SAFETY: `new` made these bytes readable, and the borrow keeps the pages.
        unsafe { std::slice::from_raw_parts(self.pointer(), self.len) }
    }
}

/// Runs every kernel on random bytes, so that computed indices lie far out of range. A stray access
/// ends the process. Gives the number of kernels.
pub fn run_kernels(program: &Program, config: &Config, seed: u64) -> usize {
    run_kernels_at(program, config, seed, &[Vec::new()])
}

/// As [`run_kernels`], for each of these values of the symbols.
pub fn run_kernels_at(
    program: &Program,
    config: &Config,
    seed: u64,
    values: &[Vec<usize>],
) -> usize {
    let (template, weights, image) = pipeline::compile(program, config, 1, None).unwrap();
    let plans: Vec<_> = values.iter().map(|it| template.instantiate(it).unwrap()).collect();
    let (code, rng) = (Code::install(&image).unwrap(), &mut SmallRng::seed_from_u64(seed));
    let transforms = weights.transforms.iter().map(|x| (&plans[0], &x.routine));
    let mut pending: Vec<_> =
        transforms.chain(plans.iter().map(|plan| (plan, &plan.main))).collect();
    let mut kernels = 0;
    while let Some((plan, routine)) = pending.pop() {
        for step in &routine.steps {
            let mut run_all = |calls: &[KernelCall], position: &[usize]| {
                kernels += calls.len();
                for (call, touches_end) in calls.iter().flat_map(|it| [(it, false), (it, true)]) {
                    run(plan, &code, routine, (call, position), |length| {
                        let mut bytes = vec![0; length];
                        rng.fill_bytes(&mut bytes);
                        Guarded::new(&bytes, touches_end)
                    });
                }
            };
            match step {
                Step::Kernels(step) => run_all(&step.calls, &[]),
                Step::Chain(chain) if chain.tiles() == 0 => {}
                Step::Chain(chain) => {
                    run_all(&chain.calls, &chain.position(0, 0));
                    run_all(&chain.calls, &chain.position(chain.tiles() - 1, chain.slots - 1));
                }
                Step::If { branches, .. } => pending.extend(branches.iter().map(|it| (plan, it))),
                Step::While(loops) => pending
                    .extend(loops.iter().flat_map(|it| [(plan, &it.condition), (plan, &it.body)])),
                Step::Evaluate { .. } | Step::Update(_) | Step::Check { .. } => {}
            }
        }
    }
    kernels
}

fn run(
    plan: &ExecutionPlan,
    code: &Code,
    routine: &Routine,
    (call, position): (&KernelCall, &[usize]),
    mut allocate: impl FnMut(usize) -> Guarded,
) {
    let (mut scratch, mut buffers) =
        (allocate(plan.scratch_bytes), std::collections::HashMap::new());
    let mut start = |base| match base {
        Base::Buffer(id) => {
            buffers.entry(id).or_insert_with(|| allocate(routine.buffers[id].bytes)).pointer()
        }
        Base::Scratch => scratch.pointer(),
        Base::Zero => ptr::null_mut(),
    };
    let starts: Vec<_> =
        call.pointers.iter().map(|it| start(it.base).wrapping_add(it.at(position))).collect();
    for task in 0..call.tasks() {
        let mut pointers = starts.clone();
        let scalars =
            call.enter_task(task, |at, bytes| pointers[at] = pointers[at].wrapping_offset(bytes));
        // SAFETY: each pointer has its buffer, of the size that the plan says.
        unsafe { code.call(call.function, pointers.as_mut_ptr(), scalars.as_ptr()) };
    }
}
