//! Runs a compiled program: binds weights, makes room for results, and walks the plan.

mod evaluate;
mod kernels;
mod steps;
mod weights;
mod workspace;

use std::sync::Arc;

use smallvec::SmallVec;
use steps::{Addresses, Frame, Runner};
use tensorlift_ir::{RunError, Tensor, Type};
use weights::Binding;
pub use weights::PreparedWeights;
pub use workspace::WorkingMemory;
use workspace::Workspace;

use crate::emit::{Code, Image};
use crate::plan::{ExecutionPlan, Place, PlanTemplate, Routine, WeightPlan};
use crate::threads::{FlushToZero, Pool};
use crate::{Executable, RunContext, Scheduler, Summary};

/// A module with a plan for one value of each symbol.
pub(crate) struct Instance {
    pub code: Arc<Installed>,
    pub symbols: Vec<usize>,
    pub plan: ExecutionPlan,
}

/// What the instances of a module share. The machine code is freed with the last reference, so never
/// under a run.
pub(crate) struct Installed {
    pub template: PlanTemplate,
    pub weights: Arc<WeightPlan>,
    pub image: Image,
    pub code: Code,
    /// Serves the runs that bring none.
    pub memory: WorkingMemory,
}

impl Instance {
    /// Runs one of the plan's outermost routines on arguments of the right types.
    #[allow(unsafe_code)]
    fn call(
        &self,
        routine: &Routine,
        args: &mut [Tensor],
        binding: Option<&Binding>,
        context: &mut RunContext<'_>,
    ) -> Result<Vec<Tensor>, RunError> {
        let prepared = || binding.into_iter().flat_map(Binding::values);
        let mut params = Addresses::from_elem(std::ptr::null_mut(), args.len());
        params.extend(prepared().map(|value| value.as_ptr().cast_mut()));
        // Asking for a weight that only its transform reads could unpack it.
        for buffer in &routine.buffers {
            if let Place::Param(at) = buffer.place
                && let Some(arg) = args.get(at)
            {
                params[at] = arg.as_ptr().cast_mut();
            }
        }
        let place = |result: usize| routine.buffers[routine.results[result]].place;

        let mut targets = Addresses::from_elem(std::ptr::null_mut(), routine.results.len());
        for alias in &routine.in_place {
            if let Some(donated) = args[alias.param].bytes_mut().map(<[u8]>::as_mut_ptr) {
                (params[alias.param], targets[alias.result]) = (donated, donated);
            }
        }
        let mut fresh = SmallVec::<[Option<Tensor>; 4]>::from_elem(None, routine.results.len());
        for (result, ty) in routine.result_types.iter().enumerate() {
            if place(result) == Place::Result(result) && targets[result].is_null() {
                fresh[result] = Some(Tensor::filled_by(ty.clone(), |bytes| {
                    targets[result] = bytes.as_mut_ptr()
                })?);
            }
        }

        let is_long = routine.cycles >= self.code.template.wake_threads_from_cycles;
        let pool = (is_long && context.threads > 1).then(Pool::get);
        let team = pool.map(|pool| pool.team(context.threads.min(pool.cores())));
        let team = context.scheduler.filter(|_| is_long).or(team.as_ref().map(|it| it as _));
        let threads = team.map_or(1, Scheduler::threads);
        let scratch_bytes = threads.saturating_mul(self.plan.scratch_bytes);
        let mut workspace = Workspace::take(
            routine.arena_bytes.saturating_add(scratch_bytes),
            context.memory.unwrap_or(&self.code.memory),
        )?;
        let arena = workspace.start();
        let mut runner = Runner {
            plan: &self.plan,
            code: &self.code.code,
            team,
            scratch: arena.wrapping_add(routine.arena_bytes),
            cancel: context.cancel,
            profile: context.profile.as_deref_mut(),
        };
        let frame = Frame {
            routine,
            constants: &self.plan.constants,
            params: &params,
            results: &targets,
            arena,
        };
        // SAFETY: the arguments have their parameters' types, and each result has new memory, or an
        // argument's that nothing else holds and that the routine may overwrite.
        unsafe { runner.run(&frame) }?;

        let mut results = Vec::<Tensor>::with_capacity(fresh.len());
        for (result, (fresh, ty)) in fresh.into_iter().zip(&routine.result_types).enumerate() {
            let donor = || {
                routine
                    .in_place
                    .iter()
                    .find(|alias| alias.result == result)
                    .map(|alias| &args[alias.param])
            };
            let elsewhere = || match place(result) {
                Place::Param(at) => args.get(at).or_else(|| prepared().nth(at - args.len())),
                Place::Const(at) => self.plan.constants.get(at),
                Place::Result(first) => donor().or(results.get(first)),
                Place::Arena(_) => None,
            };
            let tensor = match fresh {
                Some(tensor) => tensor,
                None => elsewhere().expect("every result has a home").reshaped(&ty.shape)?,
            };
            results.push(tensor);
        }
        Ok(results)
    }
}

impl Executable for Instance {
    fn result_types(&self) -> &[Type] {
        &self.plan.main.result_types
    }

    fn run(
        &self,
        args: &mut [Tensor],
        mut context: RunContext<'_>,
    ) -> Result<Vec<Tensor>, RunError> {
        RunError::check_arguments(&self.plan.params, args)?;
        let _mode = FlushToZero::enter();
        let (kept, weights) = (context.weights, &self.code.weights);
        let mut make = |transform: usize, sources: &mut [Tensor]| {
            Ok(self
                .call(&weights.transforms[transform].routine, sources, None, &mut context)?
                .remove(0))
        };
        let binding = match kept {
            _ if weights.preparations.is_empty() => None,
            Some(kept) => Some(kept.bind(weights, args, &mut make)?),
            None => Some(Arc::new(Binding::new(weights, args, false, &mut make)?)),
        };
        self.call(&self.plan.main, args, binding.as_deref(), &mut context)
    }

    fn summary(&self) -> Summary {
        let Installed { template, weights, image, .. } = &*self.code;
        Summary { code_bytes: image.len(), ..template.summary(&self.symbols, &self.plan, weights) }
    }
}
