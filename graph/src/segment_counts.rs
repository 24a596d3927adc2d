//! Compiles sorted segment reductions, whose last id sets the number of rows in the result.
//!
//! The caller reads that id before a launch, and passes the count as one more argument. It is a
//! compile-time input, which becomes a symbol once it has changed.

use tensorlift_ir::{DType, Tensor};

use crate::node::SORTED;
use crate::{Attr, DataType, Function, Node, NodeId, Result};

pub(crate) const SORTED_OPS: &str = "SegmentSum SegmentMean SegmentProd SegmentMax SegmentMin";

/// Whether the op reduces segments whose ids are sorted.
pub fn is_sorted_segment_reduction(op: &str) -> bool {
    SORTED_OPS.split(' ').any(|it| it == op)
}

impl Node {
    /// Whether [`Function::with_segment_counts`] makes this node one that can be compiled, if its second
    /// input comes from outside its cluster.
    pub fn needs_segment_count(&self) -> bool {
        is_sorted_segment_reduction(self.op())
            && self.validate().is_ok()
            && self.attr::<DType>("T").is_ok_and(|dtype| !dtype.is_complex())
    }
}

impl Function {
    /// The function with one more argument for each sorted segment reduction of ids that are an argument,
    /// and the positions of those ids. Each new argument is their [`segment_count`]. `None` if it has no
    /// such op.
    pub fn with_segment_counts(&self) -> Result<Option<(Self, Vec<usize>)>> {
        if !self.graph().nodes().any(Node::needs_segment_count) {
            return Ok(None);
        }
        let mut nodes: Vec<_> = self.graph().nodes().cloned().collect();
        let (mut args, mut positions) = (self.args().to_vec(), Vec::new());
        for id in self.graph().ids().filter(|&id| self.graph()[id].needs_segment_count()) {
            let (old, count) = (&self.graph()[id], NodeId::new(nodes.len()));
            let (ids, name) = (old.inputs[1].node, format!("{}/count", old.name));
            if let Some(ids) = self.graph()[ids].literal() {
                let value = segment_count(&ids.to_tensor()?);
                nodes.push(
                    Node::new(name, "Const", &[]).with("dtype", DType::I64).with("value", value),
                );
            } else if let Some(position) = self.args().iter().position(|&arg| arg == ids) {
                nodes.push(Node::arg(name, DType::I64.into(), args.len()));
                args.push(count);
                positions.push(position);
            } else {
                continue;
            }
            let inputs = [old.inputs[0], old.inputs[1], count.into()];
            let mut new = Node::new(&old.name, "UnsortedSegmentSum", &inputs)
                .with("T", old.attr::<DataType>("T")?)
                .with("Tindices", old.attr::<DataType>("Tindices")?)
                .with("Tnumsegments", DType::I64)
                .with(SORTED, Attr::Bytes(old.op().into()));
            new.control_inputs.clone_from(&old.control_inputs);
            nodes[id.index()] = new;
        }
        Ok(Some((Self::new(nodes, args, self.results().to_vec())?, positions)))
    }
}

/// One more than the last of these ids, as an `I64`.
pub fn segment_count(ids: &Tensor) -> Tensor {
    let last = match ids.as_slice::<i32>() {
        Ok(narrow) => narrow.last().map(|&id| id.into()),
        Err(_) => ids.as_slice::<i64>().ok().and_then(<[_]>::last).copied(),
    };
    Tensor::scalar(last.map_or(0, |id| id.saturating_add(1).max(0)))
}
