//! A loaded model: its graph, its signatures, its variables, and a plan for each way it is called.

mod lower;
mod names;
mod plan;

use std::collections::{BTreeMap, VecDeque};
use std::path::Path;
use std::sync::Arc;

use parking_lot::{RwLock, RwLockUpgradableReadGuard};
use smallvec::SmallVec;
use tensorlift_backend::for_each_on_threads;
use tensorlift_graph::{Function, Graph, Loader, Node, Signature, StoredModel, TensorInfo};
use tensorlift_ir::{Tensor, Threads};

pub(crate) use self::lower::VariableTypes;
pub(crate) use self::names::DEFAULT_SIGNATURE;
use self::names::{Names, Resolved};
pub use self::plan::{Outputs, Plan};
use crate::executor::State;
use crate::settings::Backend;
use crate::{Engine, Error, Result, fork};

/// The size of a model's plan cache. The oldest plan is evicted first.
const KEPT_PLANS: usize = 64;

/// A GraphDef or a SavedModel that any number of threads can run.
///
/// Its variables and random generators last from run to run.
///
/// ```
/// use tensorlift_runtime::{Engine, Model, Settings, Tensor};
///
/// # let mut settings = Settings::default();
/// # settings.set("cache.max_disk_bytes", "0")?;
/// # settings.set("cache.statistics", "false")?;
/// let engine = Engine::new(settings)?;
/// let model = Model::load(&engine, "../configs/models/tiny.pbtxt")?;
/// let features = Tensor::from_slice(&[1, 4], &[5.1f32, 3.5, 1.4, 0.2])?;
/// let outputs = model.run(&[("features", features)], &["probabilities"])?;
/// assert_eq!(outputs["probabilities"].shape(), [1, 3]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Model {
    engine: Arc<Engine>,
    graph: Graph,
    signatures: BTreeMap<String, Signature>,
    init: Vec<Function>,
    state: Arc<State>,
    plans: RwLock<VecDeque<(Request, Arc<Plan>)>>,
}

/// The arguments of [`Model::plan`].
struct Request {
    signature: Option<String>,
    inputs: Vec<String>,
    outputs: Vec<String>,
}

impl Model {
    /// Loads a binary or text GraphDef, or a SavedModel folder with its variables.
    pub fn load(engine: &Arc<Engine>, path: impl AsRef<Path>) -> Result<Self> {
        Self::new(engine, Self::read(engine, path.as_ref(), None)?)
    }

    /// [`StoredModel::load`] on the engine's threads, with weights packed for its compiler.
    pub fn read(engine: &Engine, path: &Path, tags: Option<&[String]>) -> Result<StoredModel> {
        let _guard = fork::guard();
        Ok(with_loader(engine, |loader| StoredModel::load_on(path, tags, loader))?)
    }

    /// A model that is in memory already, or that was loaded with particular tags.
    pub fn new(engine: &Arc<Engine>, stored: StoredModel) -> Result<Self> {
        let _guard = fork::guard();
        let StoredModel { graph, signatures, variables, init, assets, .. } = stored;
        let (engine, state) = (engine.clone(), Arc::new(State::new(variables, assets)));
        let model = Self { engine, graph, signatures, init, state, plans: RwLock::default() };
        model.restore_served_variables()?;
        model.initialise()?;
        model.state.mark_loaded();
        Ok(model)
    }

    /// The signatures of a SavedModel, by name. A GraphDef has none.
    pub fn signatures(&self) -> &BTreeMap<String, Signature> {
        &self.signatures
    }

    /// The named signature, or the default one. That of a GraphDef takes the placeholders and gives
    /// the outputs that no node uses.
    pub fn signature(&self, name: Option<&str>) -> Result<Signature> {
        let _guard = fork::guard();
        Ok(self.names(name)?.signature())
    }

    /// What an input must be, whether it is one of the signature or any tensor of the graph.
    pub fn input_info(&self, signature: Option<&str>, name: &str) -> Result<TensorInfo> {
        let _guard = fork::guard();
        Ok(self.names(signature)?.input(name)?.1)
    }

    /// Computes `outputs` from named inputs, as [`plan`](Self::plan) does for the default signature.
    pub fn run(&self, inputs: &[(&str, Tensor)], outputs: &[&str]) -> Result<Outputs> {
        let names: SmallVec<[_; 8]> = inputs.iter().map(|input| input.0).collect();
        self.plan(None, &names, outputs)?.run(inputs.iter().map(|input| &input.1), None)
    }

    /// Resolves names once, for any number of runs.
    ///
    /// A name is one of the signature, or else `node:port` or `node` for any tensor of the graph. An
    /// output that names a node without results only makes that node run. No outputs at all mean
    /// those of the [`signature`](Self::signature).
    pub fn plan(
        &self,
        signature: Option<&str>,
        inputs: &[impl AsRef<str>],
        outputs: &[impl AsRef<str>],
    ) -> Result<Arc<Plan>> {
        let _guard = fork::guard();
        let find = |plans: &VecDeque<(Request, Arc<Plan>)>| {
            let known = plans.iter().find(|(request, _)| {
                request.signature.as_deref() == signature
                    && request.inputs.iter().eq(inputs.iter().map(AsRef::as_ref))
                    && request.outputs.iter().eq(outputs.iter().map(AsRef::as_ref))
            });
            known.map(|(_, plan)| plan.clone())
        };
        if let Some(plan) = find(&self.plans.read()) {
            return Ok(plan);
        }
        let plans = self.plans.upgradable_read();
        if let Some(plan) = find(&plans) {
            return Ok(plan);
        }
        let request = Request {
            signature: signature.map(String::from),
            inputs: inputs.iter().map(|name| name.as_ref().into()).collect(),
            outputs: outputs.iter().map(|name| name.as_ref().into()).collect(),
        };
        let resolved = self.names(signature)?.resolve(&request.inputs, &request.outputs)?;
        let plan = Arc::new(Plan::new(resolved, &self.engine, &self.state)?);
        let mut resources = plan.function().graph().nodes().flat_map(Node::resource_keys);
        resources.try_for_each(|key| self.state.saved.check_available(&key))?;
        drop(resources);
        let mut plans = RwLockUpgradableReadGuard::upgrade(plans);
        plans.truncate(KEPT_PLANS - 1);
        plans.push_front((request, plan.clone()));
        Ok(plan)
    }

    /// The variables that have a saved value or have been used, in order.
    pub fn variable_names(&self) -> Vec<String> {
        let _guard = fork::guard();
        self.state.variable_names().into_iter().collect()
    }

    /// A snapshot of a variable.
    pub fn variable(&self, name: &str) -> Result<Tensor> {
        let _guard = fork::guard();
        self.check_variable(name)?;
        self.state.saved.check_available(name)?;
        Ok(self.state.variable(name)?.read()?)
    }

    /// A snapshot of every variable that has a value, in order.
    pub fn variables(&self) -> Result<Vec<(String, Tensor)>> {
        let _guard = fork::guard();
        let mut values = Vec::new();
        for name in self.state.variable_names() {
            values.extend(self.state.variable(&name)?.value().map(|value| (name, value)));
        }
        Ok(values)
    }

    /// Assigns to a variable. Its shape may change, but not its dtype.
    pub fn set_variable(&self, name: &str, value: Tensor) -> Result<()> {
        let _guard = fork::guard();
        self.check_variable(name)?;
        let variable = self.state.variable(name)?;
        let mut cell = variable.lock();
        if let Some(held) = cell.as_ref().map(Tensor::dtype).filter(|&held| held != value.dtype()) {
            let given = value.dtype();
            return Err(Error::Request(format!("variable '{name}' holds {held}, not {given}")));
        }
        *cell = Some(value);
        Ok(())
    }

    /// Puts the variables, tables and random generators back as they were after loading.
    pub fn reset(&self) -> Result<()> {
        let _guard = fork::guard();
        self.state.reset()?;
        self.initialise()
    }

    /// Like [`reset`](Self::reset), but back to what [`variables`](Self::variables) once gave.
    pub fn restart_with(&self, variables: &[(String, Tensor)]) -> Result<()> {
        let _guard = fork::guard();
        self.state.restart(|_| Ok(None))?;
        variables.iter().try_for_each(|(name, value)| {
            *self.state.variable(name)?.lock() = Some(value.clone());
            Ok(())
        })
    }

    fn names(&self, signature: Option<&str>) -> Result<Names<'_>> {
        Names::new(&self.graph, &self.signatures, signature)
    }

    fn check_variable(&self, name: &str) -> Result<()> {
        let declares = |node: &Node| node.numeric_variable_key().is_some_and(|x| x == name);
        if self.graph.nodes().any(declares) || self.state.variable_names().contains(name) {
            return Ok(());
        }
        Err(Error::Request(format!("the model has no variable '{name}'")))
    }

    /// Reads what the signatures need now, so that a damaged checkpoint fails the load and not a
    /// run. The rest, such as an optimizer's slots, stays on disk until it is asked for.
    fn restore_served_variables(&self) -> Result<()> {
        let outputs = self.signatures.values().flat_map(|signature| signature.outputs.values());
        let found = outputs.filter_map(|output| self.graph.find_output(&output.name).ok());
        let roots = found.map(|output| output.node);
        let saved = &self.state.saved;
        let values = with_loader(&self.engine, |it| saved.read_needed(&self.graph, roots, it))?;
        self.state.restore(values);
        Ok(())
    }

    fn initialise(&self) -> Result<()> {
        for function in self.init.iter().cloned() {
            let (inputs, defaults, args, outputs) = Default::default();
            let resolved = Resolved { function, inputs, defaults, args, outputs };
            Plan::new(resolved, &self.engine, &self.state)?.run([] as [Tensor; 0], None)?;
        }
        Ok(())
    }
}

fn with_loader<T>(engine: &Engine, load: impl FnOnce(Loader) -> T) -> T {
    let (count, settings) = (engine.threads, &engine.settings().runtime);
    let packs = settings.backend != Backend::Interpreter && settings.max_weight_bytes.0 > 0;
    load(Loader {
        threads: Threads {
            count,
            for_each: &|tasks, work| for_each_on_threads(tasks, count, work),
        },
        panels_for: &|ty| if packs { engine.compiler.options.panels_for(ty) } else { Vec::new() },
    })
}
