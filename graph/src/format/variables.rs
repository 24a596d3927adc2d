//! Finds the checkpoint entry of each variable, by following the graph's own restore op.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use tensorlift_ir::{self as ir, Tensor};

use super::checkpoint::{Checkpoint, SavedTensor};
use super::init::{runnable_targets, written_variables};
use super::weights::Loader;
use crate::right_sides::as_right_side;
use crate::{Edge, Error, Function, Graph, Literal, Node, NodeId, Output, Result, reachable};

/// The saved values of a model's variables. Each is read from disk when it is asked for.
#[derive(Debug, Default)]
pub struct Variables {
    /// By [`Node::variable_key`].
    entries: BTreeMap<String, SavedTensor>,
    checkpoint: Option<Checkpoint>,
    /// The variables that TensorFlow sets on loading and tensorlift cannot, each with the reason.
    unavailable: BTreeMap<String, String>,
}

impl Variables {
    /// The files that the values come from.
    pub(super) fn files(&self) -> Vec<PathBuf> {
        self.checkpoint.as_ref().map(Checkpoint::files).unwrap_or_default()
    }

    /// The [`Node::variable_key`] of each variable that has a saved value.
    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.entries.keys().map(String::as_str)
    }

    /// The saved value of a variable, if it has one, with its checksum verified.
    pub fn read(&self, key: &str) -> Result<Option<Tensor>> {
        let saved = self.checkpoint.as_ref().zip(self.entries.get(key));
        saved.map(|(checkpoint, entry)| checkpoint.read(entry)).transpose()
    }

    /// As [`read`](Self::read) for each variable that these nodes need, all in one pass.
    pub fn read_needed(
        &self,
        graph: &Graph,
        roots: impl IntoIterator<Item = NodeId>,
        loader: Loader,
    ) -> Result<BTreeMap<String, Option<Tensor>>> {
        let live = reachable(graph.len(), roots, |id| graph[id].predecessors());
        let mut handles = BTreeMap::<_, Vec<_>>::new();
        for id in graph.ids().filter(|id| live[id.index()]) {
            if let Some(key) = graph[id].numeric_variable_key() {
                handles.entry(key).or_default().push(id);
            }
        }
        let mut values = BTreeMap::from_iter(handles.keys().map(|key| (key.clone(), None)));
        let Some(checkpoint) = &self.checkpoint else { return Ok(values) };
        let (keys, saved): (Vec<_>, Vec<_>) =
            self.entries.iter().filter(|(key, _)| handles.contains_key(*key)).unzip();
        let panels = |at: usize, ty: &_| {
            let operand = as_right_side(graph, &handles[keys[at]], ty, |id| live[id.index()]);
            operand.as_ref().map(loader.panels_for).unwrap_or_default()
        };
        let tensors = checkpoint.read_all(&saved, panels, loader.threads)?;
        values.extend(keys.into_iter().cloned().zip(tensors.into_iter().map(Some)));
        Ok(values)
    }

    /// Refuses a variable whose value depends on a part of the restore or init op that cannot run.
    pub fn check_available(&self, key: &str) -> Result<()> {
        let Some(why) = self.unavailable.get(key) else { return Ok(()) };
        Err(ir::Error::Unsupported(format!("variable '{key}' cannot be loaded: {why}")).into())
    }

    /// Follows a restore op that reads the checkpoint at `prefix`, whose path is fed to `filename`.
    ///
    /// Plain assignments from the checkpoint become entries. It gives whatever else has to run, such
    /// as a cast between the checkpoint and its variable, or the filling of a table.
    pub(super) fn restore(
        &mut self,
        graph: &Graph,
        restore: NodeId,
        filename: Output,
        prefix: &Path,
    ) -> Result<Option<Function>> {
        let restore = graph.prune_unchecked(&[filename], &[], &[restore])?.inlined()?;
        let graph = restore.graph();
        let saved: BTreeMap<_, _> =
            graph.ids().flat_map(|id| restored_tensors(graph, id, restore.args()[0])).collect();
        if graph.nodes().any(|node| matches!(node.op(), "Restore" | "RestoreSlice")) {
            let advice = "this is a V1 checkpoint; save the model again with a newer TensorFlow";
            return Err(Error::file(prefix, advice));
        }
        let mut writers = BTreeMap::<_, usize>::new();
        for key in graph.ids().flat_map(|id| written_variables(graph, id)) {
            *writers.entry(key).or_default() += 1;
        }
        if writers.is_empty() {
            return Ok(None);
        }
        let checkpoint = Checkpoint::open(prefix)?;

        let mut nodes: Vec<_> = graph.nodes().cloned().collect();
        for id in graph.ids() {
            if let ("Assign" | "AssignVariableOp", &[variable, value]) =
                (graph[id].op(), &*graph[id].inputs)
                && let variable = &graph[graph.source_of(variable).node]
                && variable.numeric_variable_key().is_some_and(|key| writers.get(&key) == Some(&1))
                && let Some(saved) = saved.get(&graph.source_of(value))
                && graph.consumers(id).all(|(_, edge)| edge == Edge::Control)
            {
                self.add(&checkpoint, variable, saved.clone())?;
                nodes[id.index()] = Node::new(&graph[id].name, "NoOp", &[]);
            }
        }
        let graph = Graph::new(nodes)?;
        let is_readable = |output: &Output| {
            graph.output_type(*output).and_then(|ty| checkpoint.check(&saved[output], ty)).is_ok()
        };
        let feeds: Vec<_> = saved.keys().copied().filter(is_readable).collect();
        let is_fed = |output| feeds.binary_search(&output).is_ok();
        let targets = runnable_targets(&graph, "restore op", is_fed, &mut self.unavailable);
        let rest = graph.prune(&feeds, &[], &targets)?;
        let mut nodes: Vec<_> = rest.graph().nodes().cloned().collect();
        for (feed, &arg) in feeds.iter().zip(rest.args()) {
            let name = nodes[arg.index()].name.clone();
            nodes[arg.index()] = if rest.graph().consumers(arg).next().is_some() {
                let value = checkpoint.read_literal(&saved[feed])?;
                Node::new(name, "Const", &[]).with("dtype", value.data_type()).with("value", value)
            } else {
                Node::new(name, "NoOp", &[])
            };
        }
        self.checkpoint = Some(checkpoint);
        (!targets.is_empty()).then(|| Function::new(nodes, Vec::new(), Vec::new())).transpose()
    }

    /// Restores variables under their own names, as TensorFlow does for a graph without a restore op.
    pub(super) fn restore_by_name(
        &mut self,
        named: Vec<(&Node, SavedTensor)>,
        prefix: &Path,
    ) -> Result<()> {
        if !named.is_empty() && prefix.with_added_extension("index").exists() {
            let checkpoint = Checkpoint::open(prefix)?;
            named.into_iter().try_for_each(|(node, saved)| self.add(&checkpoint, node, saved))?;
            self.checkpoint = Some(checkpoint);
        }
        Ok(())
    }

    /// Keras 3 exports each weight twice: the signatures read one variable, and the restore op fills a
    /// copy whose initialiser reads the first. In TensorFlow's object graph they are one variable.
    pub(super) fn restore_originals_of_copies(&mut self, graph: &Graph) {
        let key = |handle: Output| graph[handle.node].variable_key();
        for node in graph.nodes() {
            if let ("AssignVariableOp", &[copy, value]) = (node.op(), &*node.inputs)
                && let read = &graph[graph.source_of(value).node]
                && let ("ReadVariableOp", &[original]) = (read.op(), &*read.inputs)
                && let Some((copy, original)) = key(copy).zip(key(original))
                && let Some(saved) = self.entries.get(&copy).cloned()
            {
                self.entries.entry(original).or_insert(saved);
            }
        }
    }

    /// The part of an init op that can run, if any.
    pub(super) fn initialiser(
        &mut self,
        graph: &Graph,
        init: &[NodeId],
    ) -> Result<Option<Function>> {
        let init = graph.prune_unchecked(&[], &[], init)?.inlined()?;
        let targets = runnable_targets(init.graph(), "init op", |_| false, &mut self.unavailable);
        (!targets.is_empty()).then(|| init.graph().prune(&[], &[], &targets)).transpose()
    }

    fn add(&mut self, checkpoint: &Checkpoint, variable: &Node, saved: SavedTensor) -> Result<()> {
        let key = variable.variable_key().unwrap_or_default();
        if variable.numeric_variable_key().is_none() {
            self.unavailable.insert(key, "it holds no numbers, and there is no restore op".into());
            return Ok(());
        }
        match checkpoint.check(&saved, variable.attr("dtype").map_err(|x| variable.blame(x))?) {
            Ok(()) => _ = self.entries.insert(key, saved),
            Err(why) => _ = self.unavailable.insert(key, why.to_string()),
        }
        Ok(())
    }
}

/// What each output of a node reads, if it is a `RestoreV2` of constant names from `filename`.
fn restored_tensors(graph: &Graph, node: NodeId, filename: NodeId) -> Vec<(Output, SavedTensor)> {
    let ("RestoreV2", &[prefix, keys, slices]) = (graph[node].op(), &*graph[node].inputs) else {
        return Vec::new();
    };
    let string = |list, port| match graph[graph.source_of(list).node].literal()? {
        Literal::Strings { head, .. } => {
            Some(head.get(port).or(head.last()).map_or(Vec::new(), Vec::clone))
        }
        _ => None,
    };
    let saved = |port: usize| {
        let slice = String::from_utf8(string(slices, port)?).ok()?;
        Some((Output { node, port }, SavedTensor { key: string(keys, port)?, slice }))
    };
    let outputs =
        graph[node].output_types().ok().filter(|_| graph.source_of(prefix).node == filename);
    (0..outputs.map_or(0, |types| types.len())).filter_map(saved).collect()
}

impl Node {
    /// The [`resource_key`](Self::resource_key)s of the node, and of the nodes of its functions.
    pub fn resource_keys(&self) -> Vec<String> {
        self.keys(Self::resource_key)
    }

    /// The keys of the numeric variables of the node, and of the nodes of its functions.
    pub fn variable_keys(&self) -> Vec<String> {
        self.keys(Self::numeric_variable_key)
    }

    /// Names the variable of a `VarHandleOp`, `VariableV2` or `Variable`. Equal keys mean one variable.
    pub fn variable_key(&self) -> Option<String> {
        matches!(self.op(), "VarHandleOp" | "VariableV2" | "Variable").then(|| self.shared_name())
    }

    /// The [`variable_key`](Self::variable_key), unless the variable holds strings or the like.
    pub fn numeric_variable_key(&self) -> Option<String> {
        self.variable_key().filter(|_| self.attr::<ir::DType>("dtype").is_ok())
    }

    /// Names the node's variable or lookup table.
    pub fn resource_key(&self) -> Option<String> {
        let is_table = self.op().contains("HashTable");
        self.variable_key().or_else(|| is_table.then(|| self.shared_name() + " (table)"))
    }

    fn keys(&self, key: fn(&Self) -> Option<String>) -> Vec<String> {
        let inner = self.functions().flat_map(|function| function.graph().nodes());
        inner.flat_map(|node| node.keys(key)).chain(key(self)).collect()
    }

    fn shared_name(&self) -> String {
        /// TensorFlow's `shared_name` for a resource that no other node can name.
        const ANONYMOUS: &str = "cd2c89b7-88b7-44c8-ad83-06c2a9158347";
        let name = match self.attr("shared_name").unwrap_or_default() {
            "" | ANONYMOUS => &self.name,
            shared => shared,
        };
        match self.attr("container").unwrap_or_default() {
            "" | "localhost" => name.into(),
            container => format!("{container}:{name}"),
        }
    }
}
