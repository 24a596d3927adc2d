//! Builds small graphs, and engines that touch no file.

use std::sync::Arc;

use tensorlift_graph::proto::GraphDef;
use tensorlift_graph::{Function, Graph, Node, NodeId, Output, StoredModel};
use tensorlift_runtime::{DType, DataType, Engine, Model, PartialShape, Settings, Tensor};

/// An engine that clusters all it can, under some more settings.
pub fn engine(more: &[(&str, &str)]) -> Arc<Engine> {
    let mut settings = Settings::default();
    let private = [("cache.max_disk_bytes", "0"), ("cache.statistics", "false")];
    for (key, text) in private.iter().chain(&[("cluster.min_size", "1")]).chain(more) {
        settings.set(key, text).unwrap();
    }
    Engine::new(settings).unwrap()
}

pub fn floats(values: &[f32]) -> Tensor {
    Tensor::from_slice(&[values.len()], values).unwrap()
}

pub fn integers(values: &[i32]) -> Tensor {
    Tensor::from_slice(&[values.len()], values).unwrap()
}

/// The one output of a run that succeeds.
pub fn fetch(model: &Model, inputs: &[(&str, Tensor)], output: &str) -> Tensor {
    model.run(inputs, &[output]).unwrap()[output].clone()
}

/// The message of a run that fails.
pub fn failure(model: &Model, inputs: &[(&str, Tensor)], output: &str) -> String {
    model.run(inputs, &[output]).unwrap_err().to_string()
}

#[derive(Clone, Default)]
pub struct Sketch {
    nodes: Vec<Node>,
}

impl Sketch {
    pub fn add(&mut self, node: Node) -> Output {
        self.nodes.push(node);
        NodeId::new(self.nodes.len() - 1).into()
    }

    pub fn input(&mut self, name: &str, dtype: DType) -> Output {
        self.add(Node::new(name, "Placeholder", &[]).with("dtype", dtype))
    }

    pub fn arg(&mut self, dtype: DType) -> Output {
        self.add(Node::arg(format!("arg{}", self.nodes.len()), dtype.into(), self.nodes.len()))
    }

    pub fn constant(&mut self, value: Tensor) -> Output {
        let node = Node::new(format!("constant{}", self.nodes.len()), "Const", &[]);
        self.add(node.with("dtype", value.dtype()).with("value", value))
    }

    /// An op whose attribute `T` is the type of its first input.
    pub fn op(&mut self, name: &str, op: &str, inputs: &[Output]) -> Output {
        self.add(Node::new(name, op, inputs).with("T", self.type_of(inputs[0])))
    }

    /// A handle on a variable of `float32`.
    pub fn handle(&mut self, name: &str, variable: &str) -> Output {
        let node = Node::new(name, "VarHandleOp", &[]).with("shared_name", variable);
        self.add(node.with("dtype", DType::F32).with("shape", PartialShape(None)))
    }

    /// An op on a variable of `float32`, which runs after some other nodes.
    pub fn access(&mut self, name: &str, op: &str, inputs: &[Output], after: &[Output]) -> Output {
        let mut node = Node::new(name, op, inputs).with("dtype", DType::F32);
        node.control_inputs = after.iter().map(|output| output.node).collect();
        self.add(node)
    }

    pub fn node(&mut self, output: Output) -> &mut Node {
        &mut self.nodes[output.node.index()]
    }

    pub fn type_of(&self, output: Output) -> DataType {
        self.nodes[output.node.index()].output_type(output.port).unwrap()
    }

    pub fn function(self, results: &[Output]) -> Function {
        let args = (0..self.nodes.len()).filter(|&at| self.nodes[at].op() == "_Arg");
        let args = args.map(NodeId::new).collect();
        Function::new(self.nodes, args, results.to_vec()).unwrap()
    }

    pub fn to_proto(&self) -> GraphDef {
        let graph = Graph::new(self.nodes.clone()).unwrap();
        GraphDef {
            node: graph.nodes().map(|it| it.to_proto(&graph)).collect(),
            ..Default::default()
        }
    }

    pub fn model(&self, engine: &Arc<Engine>) -> Model {
        let graph = Graph::new(self.nodes.clone()).unwrap();
        Model::new(engine, StoredModel { graph, ..Default::default() }).unwrap()
    }
}
