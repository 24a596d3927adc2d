//! Launching one cluster: bind its arguments, find or compile its code, run it, commit its writes.
//!
//! The cache holds only what equal clusters share. Names and prepared weights stay with each
//! [`Launcher`].

mod binding;
mod error;
mod footprint;
mod instrumented;
mod policy;
mod unpacked;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use tensorlift_backend::{Executable, Interpreter, PreparedWeights, RunContext, WorkingMemory};
use tensorlift_cache::{ClusterInfo, Found, Site};
use tensorlift_graph::{Lowered, Node, ParamKind, Subgraph};
use tensorlift_ir::{Arg, Tensor};

pub use self::binding::Operand;
use self::binding::{Binding, Operands};
pub use self::error::{Declined, LaunchError};
pub(crate) use self::footprint::Footprint;
use self::policy::{Code, Fallback};
use self::unpacked::UnpackedWeights;
use crate::compile::{CompileFailure, Compiled, lower};
use crate::error::catch_panic;
use crate::{Engine, Error, fork};

/// What a caller asks of one launch.
#[derive(Clone, Copy, Default)]
pub struct LaunchOptions<'a> {
    /// Lowers the launcher's number of threads.
    pub max_threads: Option<usize>,
    /// Setting it stops a loop at its next iteration.
    pub cancel: Option<&'a AtomicBool>,
    /// Equal operands give equal bits, whatever earlier launches have seen.
    pub deterministic: bool,
    /// A weight that is no constant may change at the same address, so it cannot stay prepared.
    pub volatile_weights: bool,
}

/// A cluster that any number of threads can launch, on operands of any shapes.
pub struct Launcher {
    engine: Arc<Engine>,
    subgraph: Arc<Subgraph>,
    site: Site<Compiled>,
    threads: usize,
    writes: bool,
    /// The parameters whose operands seldom change.
    weights: Box<[bool]>,
    prepared: PreparedWeights,
    unpacked: UnpackedWeights,
    memory: WorkingMemory,
    /// Set after several runs in a row with new weights, as in training. Then only constants are weights.
    weights_keep_changing: AtomicBool,
}

impl Launcher {
    /// Makes a subgraph launchable. Reports call it `label`.
    ///
    /// Large constants and variables are weights. `is_weight` names other parameters that seldom
    /// change; a new value of one must come at a new address.
    pub fn new(
        engine: &Arc<Engine>,
        subgraph: Arc<Subgraph>,
        label: impl Into<String>,
        is_weight: impl Fn(usize) -> bool,
    ) -> Self {
        let function = subgraph.function();
        let arg_name = |&arg| source_name(&function.graph()[arg]);
        let site = engine.cache.site(ClusterInfo {
            canonical_name: subgraph.name().as_bytes().to_vec(),
            options: engine.options_key.clone(),
            label: label.into(),
            nodes: function.total_nodes() - function.args().len(),
            arg_names: function.args().iter().map(arg_name).collect(),
        });
        let weights = subgraph.params().iter().enumerate().map(|(position, param)| {
            engine.settings().runtime.max_weight_bytes.0 > 0
                && (param.kind != ParamKind::Tensor || is_weight(position))
        });
        Self {
            engine: engine.clone(),
            site,
            threads: engine.threads,
            writes: subgraph.effects().writes,
            weights: weights.collect(),
            prepared: PreparedWeights::default(),
            unpacked: UnpackedWeights::default(),
            memory: WorkingMemory::default(),
            weights_keep_changing: AtomicBool::new(false),
            subgraph,
        }
    }

    /// Lets each launch use this many threads, whatever the engine's settings say.
    pub fn with_threads(self, threads: usize) -> Self {
        Self { threads, ..self }
    }

    /// Takes no variable for a weight, since its owner may write to it while its buffer is held.
    pub fn with_volatile_variables(mut self) -> Self {
        for (is_weight, param) in self.weights.iter_mut().zip(self.subgraph.params()) {
            *is_weight &= param.kind != ParamKind::Variable;
        }
        self
    }

    /// What it computes.
    pub fn subgraph(&self) -> &Arc<Subgraph> {
        &self.subgraph
    }

    /// Runs compiled code on one operand for each parameter, and gives the subgraph's results.
    ///
    /// Variables change only if it succeeds. Setting `cancel` stops a loop at its next iteration.
    pub fn launch<'a>(
        &self,
        operands: impl IntoIterator<Item = impl Into<Operand<'a>>>,
        cancel: Option<&AtomicBool>,
    ) -> Result<Vec<Tensor>, LaunchError> {
        self.launch_with(operands, LaunchOptions { cancel, ..Default::default() })
    }

    /// As [`launch`](Self::launch), with more options.
    pub fn launch_with<'a>(
        &self,
        operands: impl IntoIterator<Item = impl Into<Operand<'a>>>,
        options: LaunchOptions<'_>,
    ) -> Result<Vec<Tensor>, LaunchError> {
        let _guard = fork::guard();
        let operands: Operands<'a> = operands.into_iter().map(Into::into).collect();
        let fallback = if options.deterministic { Fallback::Never } else { Fallback::Caller };
        self.launch_compiled(&operands, fallback, options)
    }

    /// Runs the cluster by the caller's own means, and counts that as a fallback.
    pub fn fall_back<T>(&self, reason: &str, run: impl FnOnce() -> T) -> T {
        let start = Instant::now();
        let outcome = run();
        let _guard = fork::guard();
        self.engine.services.recorder.ensure_started();
        self.site.record_fallback(reason, start.elapsed());
        outcome
    }

    /// As [`launch`](Self::launch), with the interpreter standing in where there is no code. It
    /// declines only with [`Declined::Lowering`].
    pub(crate) fn launch_or_interpret<'a>(
        &self,
        operands: impl IntoIterator<Item = Operand<'a>>,
        cancel: Option<&AtomicBool>,
    ) -> Result<Vec<Tensor>, LaunchError> {
        // A launch that writes holds its variables, so its safepoints must not let a fork through.
        let _guard = self.writes.then(fork::guard);
        let operands: Operands<'a> = operands.into_iter().collect();
        let options = LaunchOptions { cancel, ..Default::default() };
        match self.launch_compiled(&operands, Fallback::Interpreter, options) {
            Err(LaunchError::Declined(why)) if !matches!(why, Declined::Lowering(_)) => {
                self.interpret(&operands, &why, cancel)
            }
            outcome => outcome,
        }
    }

    fn launch_compiled(
        &self,
        operands: &[Operand<'_>],
        fallback: Fallback,
        LaunchOptions { max_threads, cancel, deterministic, volatile_weights }: LaunchOptions<'_>,
    ) -> Result<Vec<Tensor>, LaunchError> {
        let params = self.subgraph.params();
        let keep_changing = self.weights_keep_changing.load(Relaxed);
        let are_stable = !keep_changing && !volatile_weights;
        // Code for a weight may sum in another order than code for a plain argument. A deterministic
        // launch therefore keeps its code, and prepares unstable weights on every run.
        let is_weight = |position: usize| match params[position].kind {
            ParamKind::Weight => self.weights[position],
            ParamKind::Variable => self.weights[position] && are_stable && !deterministic,
            ParamKind::Tensor => self.weights[position] && (are_stable || deterministic),
        };
        let threads = max_threads.map_or(self.threads, |limit| limit.min(self.threads));
        let mut binding = Binding::default();
        binding.bind(params, operands, self.writes, is_weight)?;
        if fallback == Fallback::Caller {
            self.unpacked.apply(&self.subgraph, &mut binding);
        }
        let explain = |failure| self.explain(failure, &binding, operands);
        let Found { value, symbols } =
            self.code(binding.args(), fallback, threads).map_err(explain)??;
        let executable =
            value.module.instantiate(&symbols).map_err(|error| explain(error.into()))?;
        let compiled = Code { executable: &executable, written: &value.written };

        let weights = (are_stable || !deterministic).then_some(&self.prepared);
        let context = RunContext {
            threads,
            weights,
            memory: Some(&self.memory),
            cancel,
            ..Default::default()
        };
        let outcome = if self.is_instrumented() {
            self.run_instrumented(&compiled, &mut binding, context)
        } else {
            let start = Instant::now();
            let outcome = self.run(&**compiled.executable, compiled.written, &mut binding, context);
            self.record_launch(start.elapsed());
            outcome
        };
        if !keep_changing && self.prepared.keeps_changing() {
            self.weights_keep_changing.store(true, Relaxed);
            self.prepared.clear();
        }
        outcome
    }

    fn record_launch(&self, duration: Duration) {
        self.site.record_launch(duration, || self.prepared.bytes());
    }

    fn interpret(
        &self,
        operands: &[Operand<'_>],
        why: &Declined,
        cancel: Option<&AtomicBool>,
    ) -> Result<Vec<Tensor>, LaunchError> {
        let mut binding = Binding::default();
        binding.bind(self.subgraph.params(), operands, self.writes, |_| false)?;
        let Lowered { program, written } =
            lower(&self.subgraph, &Vec::from_iter(binding.args().map(Arg::to_symbolic)))
                .map_err(|failure| self.explain(failure, &binding, operands))?;
        let context = RunContext { cancel, ..Default::default() };
        self.fall_back(&why.to_string(), || {
            self.run(&Interpreter::new(program), &written, &mut binding, context)
        })
    }

    fn run(
        &self,
        executable: &dyn Executable,
        written: &[usize],
        binding: &mut Binding<'_>,
        context: RunContext<'_>,
    ) -> Result<Vec<Tensor>, LaunchError> {
        binding.run_and_commit(written, |arguments| {
            let outcome = catch_panic(|| executable.run(arguments, context));
            outcome.map_err(Error::Internal)?.map_err(|error| self.describe(error).into())
        })
    }
}

/// The name of the tensor that an argument of an extracted subgraph stands for.
fn source_name(arg: &Node) -> String {
    match arg.name.rsplit_once("/_arg") {
        Some((node, "0")) => node.to_owned(),
        Some((node, port)) => format!("{node}:{port}"),
        None => arg.name.clone(),
    }
}
