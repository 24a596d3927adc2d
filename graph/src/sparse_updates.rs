//! Finds the sparse updates of Keras 2 that can be compiled with padding.
//!
//! Its optimizers take the `Unique` ids, sum the gradients of each with `UnsortedSegmentSum`, and pass
//! both to `ResourceSparseApply*`. The number of distinct ids changes with the data. If nothing else
//! sees it, compiled code may pad them to the number of all ids.

use rustc_hash::FxHashMap;

use crate::lower::optimizers::SPARSE_OPS;
use crate::node::PADDED;
use crate::{Attr, Edge, Graph, Node, NodeId, Output, Result};

/// A node, and the position of one of its inputs.
type Input = (NodeId, usize);

impl Node {
    /// Whether compiled code pads the node's values. None of them may then leave its cluster.
    pub fn is_padded(&self) -> bool {
        matches!(self.find_attr(PADDED), Some(Attr::Bool(true)))
    }
}

impl Graph {
    /// The same graph, with the nodes marked that may be [padded](Node::is_padded).
    pub fn with_padded_updates(self) -> Result<Self> {
        let mut by_unique = FxHashMap::<NodeId, Vec<Input>>::default();
        for (unique, inputs) in self.ids().filter_map(|id| self.padded_inputs(id)) {
            by_unique.entry(unique).or_default().extend(inputs);
        }
        let mut padded = Vec::new();
        for (unique, inputs) in by_unique {
            let members = || inputs.iter().map(|&(id, _)| id).chain([unique]);
            let is_known = |(user, edge)| match edge {
                Edge::Data { input, .. } => inputs.contains(&(user, input)),
                Edge::Control => true,
            };
            if members().flat_map(|id| self.consumers(id)).all(is_known) {
                padded.extend(members());
            }
        }
        if padded.is_empty() {
            return Ok(self);
        }
        let mut nodes = self.into_nodes();
        padded
            .iter()
            .for_each(|id| nodes[id.index()] = nodes[id.index()].clone().with(PADDED, true));
        Self::new(nodes)
    }

    /// The `Unique` behind a sparse update, and all inputs on the way that take a padded value.
    fn padded_inputs(&self, update: NodeId) -> Option<(NodeId, [Input; 6])> {
        let node = &self[update];
        SPARSE_OPS.split_whitespace().find(|&op| op == node.op())?;
        let grad = node.ports(&node.schema().ok()?.inputs, "grad").ok()?.start;
        let source = |id: NodeId, input: usize, op: &str, port: usize| {
            let value: Output = *self[id].inputs.get(input)?;
            (self[value.node].op() == op && value.port == port).then_some(value.node)
        };
        let sum = source(update, grad, "UnsortedSegmentSum", 0)?;
        let count = source(sum, 2, "StridedSlice", 0)?;
        let shape = source(count, 0, "Shape", 0)?;
        let unique = source(update, grad + 1, "Unique", 0)?;
        let fits = source(sum, 1, "Unique", 1)? == unique
            && source(shape, 0, "Unique", 0)? == unique
            && self[count].attr("shrink_axis_mask") == Ok(1i64);
        let inputs =
            [(shape, 0), (count, 0), (sum, 1), (sum, 2), (update, grad), (update, grad + 1)];
        fits.then_some((unique, inputs))
    }
}
