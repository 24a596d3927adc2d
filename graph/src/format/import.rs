//! Turns a `GraphDef` and its library into a graph.

use std::io::{self, BufRead, Read};
use std::sync::Arc;

use prost::Message;
use prost::bytes::Bytes;
use rustc_hash::FxHashMap;
use tensorlift_ir::{self as ir, require};

use super::wire;
use crate::graph::split_port;
use crate::limits::{MAX_FUNCTION_DEPTH, MAX_NODES};
use crate::proto::{
    ArgDef, AttrKind, AttrValue, FunctionDef, FunctionDefLibrary, GraphDef, NodeDef, OpDef,
    VersionDef,
};
use crate::{
    Attr, DataType, Error, Function, Graph, Literal, Node, NodeId, Output, PartialShape, Result,
};

/// The `GraphDef` version of the TensorFlow that `data/` was taken from.
pub(super) const GRAPH_VERSION: i32 = 2474;

/// Up to this producer, a placeholder's empty shape meant an unknown one.
const LAST_WITHOUT_SCALAR_PLACEHOLDERS: i32 = 21;

/// A smaller buffer is recycled for the next node, so a copy touches no new pages.
const ADOPT_FROM_BYTES: usize = 8 << 20;

impl Graph {
    /// The graph of a `GraphDef`, with its nodes in the same order.
    ///
    /// A function without a body, as TensorFlow gives them to plugins, stays a name.
    pub fn from_proto(proto: GraphDef) -> Result<Self> {
        let nodes = proto.node.into_iter().map(Unlinked::from).collect();
        link_graph(nodes, proto.library.unwrap_or_default(), proto.versions.unwrap_or_default())
    }

    /// [`from_proto`](Self::from_proto) of a binary `GraphDef`, read one node at a time.
    pub fn decode(reader: impl BufRead) -> Result<Self> {
        decode_with(reader, |reader, _, length| read_node(reader, length))
    }
}

/// Decodes a `GraphDef`, in which `node` reads the node that has this position and length.
pub(super) fn decode_with<R: BufRead>(
    mut reader: R,
    mut node: impl FnMut(&mut R, usize, u64) -> io::Result<Unlinked>,
) -> Result<Graph> {
    let damaged = |why: io::Error| invalid(format!("not a GraphDef: {why}"));
    let (mut library, mut versions) = (FunctionDefLibrary::default(), VersionDef::default());
    let mut nodes = Vec::new();
    while let Some((field, length)) = wire::next_message(&mut reader).map_err(damaged)? {
        let mut bytes = || wire::read_bytes(&mut reader, length).map(Bytes::from_owner);
        let outcome = match field {
            1 if nodes.len() == MAX_NODES => {
                let excess = format!("the graph has over {MAX_NODES} nodes");
                return Err(ir::Error::TooLarge(excess).into());
            }
            1 => node(&mut reader, nodes.len(), length).map(|node| nodes.push(node)),
            2 => bytes().and_then(|bytes| Ok(library.merge(bytes)?)),
            4 => bytes().and_then(|bytes| Ok(versions.merge(bytes)?)),
            _ => bytes().map(drop),
        };
        outcome.map_err(damaged)?;
    }
    link_graph(nodes, library, versions)
}

/// A large constant keeps the memory that it was read into.
pub(super) fn read_node(reader: &mut impl Read, length: u64) -> io::Result<Unlinked> {
    let buffer = wire::read_bytes(reader, length)?;
    let mut proto = NodeDef::decode(Bytes::from_owner(buffer.clone()))?;
    let mut large = None;
    if let Some(AttrValue { value: Some(AttrKind::Tensor(tensor)) }) = proto.attr.get("value")
        && tensor.tensor_content.len() >= ADOPT_FROM_BYTES
        && let Some(ty) = tensor.dense_type(tensor.tensor_content.len())
    {
        large = Some((ty, tensor.tensor_content.as_ptr().addr() - buffer.0.as_ptr().addr()));
        proto.attr.remove("value");
    }
    let Unlinked { mut node, inputs } = proto.into();
    if let Some((ty, offset)) = large {
        let value = buffer.0.into_part(offset, ty).map(Literal::Dense);
        node = node.with("value", value.map_or_else(Attr::Unreadable, Attr::from));
    }
    Ok(Unlinked { node, inputs })
}

fn invalid(message: String) -> Error {
    ir::Error::Invalid(message).into()
}

/// A node whose inputs and functions are still names.
pub(super) struct Unlinked {
    node: Node,
    inputs: Vec<String>,
}

impl From<NodeDef> for Unlinked {
    fn from(proto: NodeDef) -> Self {
        let mut node = Node::new(proto.name, proto.op, &[]);
        node.device = proto.device;
        node.attrs = proto.attr.into_iter().map(|(k, v)| (k, Attr::from_proto(v))).collect();
        Self { node, inputs: proto.input }
    }
}

fn link_graph(
    mut nodes: Vec<Unlinked>,
    library: FunctionDefLibrary,
    versions: VersionDef,
) -> Result<Graph> {
    let needed = versions.min_consumer;
    require!(needed <= GRAPH_VERSION, "needs GraphDef version {needed}, past {GRAPH_VERSION}");
    if versions.producer <= LAST_WITHOUT_SCALAR_PLACEHOLDERS {
        let scalar = PartialShape(Some(Vec::new()));
        for Unlinked { node, .. } in nodes.iter_mut().filter(|x| x.node.op() == "Placeholder") {
            if node.attr("shape") == Ok(&scalar) {
                node.attrs.retain(|(name, _)| name != "shape");
            }
        }
    }
    let mut library = Library::new(library);
    let nodes = nodes.into_iter().map(|x| Ok(Unlinked { node: library.link(x.node, 1)?, ..x }));
    let (nodes, _) = link_inputs(nodes.collect::<Result<_>>()?, &[], |names, _, input| {
        let (node, port) = split_port(input);
        Some(vec![Output { node: *names.get(node)?, port }])
    })?;
    Graph::new(nodes)
}

type Names<'a> = FxHashMap<&'a str, NodeId>;

/// Fills in the edges of `nodes`, and finds the values that `results` name.
fn link_inputs(
    nodes: Vec<Unlinked>,
    results: &[&str],
    find: impl Fn(&Names<'_>, &[Unlinked], &str) -> Option<Vec<Output>>,
) -> Result<(Vec<Node>, Node)> {
    let mut names = Names::default();
    for (position, Unlinked { node, .. }) in nodes.iter().enumerate() {
        let is_new = names.insert(&node.name, NodeId::new(position)).is_none();
        require!(is_new, "two nodes are named '{}'", node.name);
    }
    let edges = |user: &str, inputs: &mut dyn Iterator<Item = &str>| -> Result<_> {
        let (mut data, mut control) = (Vec::new(), Vec::new());
        for input in inputs {
            let found = match input.strip_prefix('^') {
                Some(name) => names.get(name).map(|&source| control.push(source)),
                None => find(&names, &nodes, input).map(|outputs| data.extend(outputs)),
            };
            require!(found.is_some(), "'{user}' has the input '{input}', which does not exist");
        }
        Ok((data, control))
    };
    let mut end = Node::new("", "NoOp", &[]);
    (end.inputs, end.control_inputs) = edges("a result", &mut results.iter().copied())?;
    let all = nodes.iter().map(|x| edges(&x.node.name, &mut x.inputs.iter().map(String::as_str)));
    let all = all.collect::<Result<Vec<_>>>()?;
    let linked = nodes.into_iter().zip(all).map(|(Unlinked { mut node, .. }, edges)| {
        (node.inputs, node.control_inputs) = edges;
        node
    });
    Ok((linked.collect(), end))
}

/// Converts each function once, when a node first names it.
struct Library {
    signatures: FxHashMap<String, OpDef>,
    unread: FxHashMap<String, FunctionDef>,
    read: FxHashMap<String, Attr>,
}

impl Library {
    fn new(proto: FunctionDefLibrary) -> Self {
        let (mut signatures, mut unread) = (FxHashMap::default(), FxHashMap::default());
        for mut function in proto.function {
            let signature = function.signature.take().unwrap_or_default();
            if !function.node_def.is_empty() || !function.ret.is_empty() || is_idle(&signature) {
                unread.insert(signature.name.clone(), function);
            }
            signatures.insert(signature.name.clone(), signature);
        }
        Self { signatures, unread, read: FxHashMap::default() }
    }

    /// Gives a node the bodies of its functions. An op that names a body becomes a call.
    fn link(&mut self, mut node: Node, depth: usize) -> Result<Node> {
        let has_body = self.unread.contains_key(node.op()) || self.read.contains_key(node.op());
        let callee = self.signatures.get(node.op()).filter(|_| has_body);
        if let (Err(_), Some(callee)) = (node.schema(), callee) {
            let device = std::mem::take(&mut node.device);
            let types = |args: &[ArgDef]| args.iter().map(arg_type).collect::<Vec<_>>();
            node = Node::new(node.name.clone(), "StatefulPartitionedCall", &[])
                .with("Tin", types(&callee.input_arg))
                .with("Tout", types(&callee.output_arg))
                .with("f", Attr::FunctionName(callee.name.clone()));
            node.device = device;
        }
        for attr in node.attrs.iter_mut().flat_map(|(_, attr)| attr.elements_mut()) {
            if let Attr::FunctionName(name) = attr {
                *attr = match self.function(name, depth) {
                    // The caller is too large as well. Only a top-level node may still be pruned away.
                    Attr::Unreadable(excess @ ir::Error::TooLarge(_)) if depth > 1 => {
                        return Err(excess.into());
                    }
                    function => function,
                };
            }
        }
        Ok(node)
    }

    fn function(&mut self, name: &str, depth: usize) -> Attr {
        if depth >= MAX_FUNCTION_DEPTH {
            let excess = format!("functions nest over {MAX_FUNCTION_DEPTH} deep");
            return Attr::Unreadable(ir::Error::TooLarge(excess));
        }
        if let Some(proto) = self.unread.remove(name) {
            let recursion = ir::Error::Unsupported(format!("function '{name}' calls itself"));
            self.read.insert(name.into(), Attr::Unreadable(recursion));
            let attr = match self.convert(name, proto, depth) {
                Ok(function) => Attr::Function(Arc::new(function)),
                Err(Error::Graph(excess @ ir::Error::TooLarge(_))) => Attr::Unreadable(excess),
                Err(why) => {
                    Attr::Unreadable(ir::Error::Invalid(format!("function '{name}': {why}")))
                }
            };
            self.read.insert(name.into(), attr);
        }
        self.read.get(name).cloned().unwrap_or_else(|| Attr::FunctionName(name.into()))
    }

    fn convert(&mut self, name: &str, proto: FunctionDef, depth: usize) -> Result<Function> {
        let signature = self.signatures[name].clone();
        let args = signature.input_arg.iter().enumerate();
        let args = args.map(|(index, arg)| Node::arg(&arg.name, arg_type(arg), index));
        let mut nodes: Vec<_> = args.map(|node| Unlinked { node, inputs: Vec::new() }).collect();
        let mut callees = vec![None; nodes.len()];
        for def in proto.node_def {
            callees.push(self.signatures.contains_key(&def.op).then(|| def.op.clone()));
            let Unlinked { node, inputs } = def.into();
            nodes.push(Unlinked { node: self.link(node, depth + 1)?, inputs });
        }
        let control: Vec<_> = proto.control_ret.values().map(|node| format!("^{node}")).collect();
        let results = signature.output_arg.iter().map(|arg| proto.ret.get(&arg.name));
        let results = results.map(|value| value.map_or("", String::as_str));
        let results: Vec<_> = results.chain(control.iter().map(String::as_str)).collect();

        // Within a function an input is `argument`, `node:output` or `node:output:position`.
        let (nodes, mut end) = link_inputs(nodes, &results, |names, nodes, input| {
            let mut parts = input.split(':');
            let id = *names.get(parts.next()?)?;
            let (node, callee) = (&nodes[id.index()].node, &callees[id.index()]);
            let outputs = match (callee, node.schema()) {
                (Some(callee), _) => &self.signatures[callee].output_arg[..],
                (None, Ok(schema)) => &schema.outputs,
                (None, Err(_)) => return Some(vec![id.into()]),
            };
            let mut ports = parts.next().map_or(Some(0..1), |arg| node.ports(outputs, arg).ok())?;
            let output = |port| Output { node: id, port };
            match parts.next() {
                Some(position) => Some(vec![output(ports.nth(position.parse().ok()?)?)]),
                None => Some(ports.map(output).collect()),
            }
        })?;
        if control.is_empty() {
            // Before control results existed, every op with an effect ran.
            let effectful = (0..nodes.len()).filter(|&i| nodes[i].effects().must_run());
            end.control_inputs.extend(effectful.map(NodeId::new));
        }
        let args = (0..signature.input_arg.len()).map(NodeId::new).collect();
        Function::reachable(nodes, args, end.inputs, &end.control_inputs)
    }
}

/// Whether a function gives nothing and does nothing, so that an empty body is its real one.
fn is_idle(signature: &OpDef) -> bool {
    signature.output_arg.is_empty() && signature.control_output.is_empty() && !signature.is_stateful
}

fn arg_type(arg: &ArgDef) -> DataType {
    DataType::from_code(arg.r#type)
}
