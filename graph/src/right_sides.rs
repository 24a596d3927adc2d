//! Finds the weights that nothing reads but products, as their right side, so that a load can pack them.
//!
//! A wrong answer costs memory and time, and never changes a result.

use rustc_hash::FxHashMap;
use tensorlift_ir::{Shape, Type};

use crate::{Edge, Graph, Node, NodeId, Output, Role};

/// The matrix or filter that every reader takes a weight for, if they agree.
///
/// `sources` give the weight, or handles to it. Only the nodes that are `live` count as readers.
pub(crate) fn as_right_side(
    graph: &Graph,
    sources: &[NodeId],
    ty: &Type,
    live: impl Fn(NodeId) -> bool,
) -> Option<Type> {
    let mut pending =
        Vec::from_iter(sources.iter().map(|&id| (graph, id.into(), ty.shape.clone())));
    let (mut seen, mut agreed) = (FxHashMap::default(), None);
    while let Some((inner, Output { node: source, port }, shape)) = pending.pop() {
        match seen.insert((std::ptr::from_ref(inner), source, port), shape.clone()) {
            Some(earlier) if earlier == shape => continue,
            Some(_) => return None,
            None => {}
        }
        for (id, edge) in inner.consumers(source) {
            let Edge::Data { port: read, input } = edge else { continue };
            if read != port || (std::ptr::eq(inner, graph) && !live(id)) {
                continue;
            }
            let node = &inner[id];
            pending.push(match (node.role(), node.op(), input) {
                (Role::PassThrough, ..) | (_, "ReadVariableOp", _) => {
                    (inner, Output { node: id, port: input }, shape.clone())
                }
                (Role::Reshape, _, 0) => (inner, id.into(), reshaped(inner, node, &shape)?),
                (Role::Call, ..) => {
                    let function = node.functions().next()?;
                    (function.graph(), (*function.args().get(input)?).into(), shape.clone())
                }
                (Role::Contraction | Role::Convolution, _, 1) => {
                    let taken = right_side(node, &shape)?;
                    (*agreed.get_or_insert_with(|| taken.clone()) == taken).then_some(())?;
                    continue;
                }
                _ => return None,
            });
        }
    }
    agreed.map(|shape| Type { dtype: ty.dtype, shape })
}

fn reshaped(graph: &Graph, node: &Node, shape: &[usize]) -> Option<Shape> {
    let literal = graph[graph.source_of(*node.inputs.get(1)?).node].literal()?;
    let is_small = literal.shape().iter().product::<usize>() <= tensorlift_ir::MAX_RANK;
    let sizes = is_small.then(|| literal.to_tensor().ok()?.to_i64s().ok())??;
    match (node.op(), &sizes[..]) {
        ("ExpandDims", [0]) => Some([&[1], shape].concat().into()),
        ("Reshape", _) => {
            let elements: usize = shape.iter().product();
            let mut known = sizes.iter().map(|size| size.unsigned_abs() as usize);
            let rest = elements.checked_div(known.try_fold(1, usize::checked_mul)?)?;
            let shape = Shape::from_iter(sizes.iter().map(|&x| x.try_into().unwrap_or(rest)));
            let product = shape.iter().copied().try_fold(1, usize::checked_mul)?;
            (product == elements).then_some(shape)
        }
        _ => None,
    }
}

/// The filter or the one matrix that a node makes of its second input, unless it moves elements.
fn right_side(node: &Node, shape: &[usize]) -> Option<Shape> {
    let rows = match node.op() {
        "Conv2D" | "Conv3D" | "_FusedConv2D" | "_FusedConv3D" => return Some(shape.into()),
        "Einsum" => summed_axes(node.attr("equation").ok()?, shape.len())?,
        _ if node.role() == Role::Convolution => return None,
        _ if ["transpose_b", "adj_y"].iter().any(|name| node.attr(name) == Ok(true)) => {
            return None;
        }
        _ => {
            let (batch, [_, _]) = shape.split_last_chunk()?;
            batch.iter().all(|&size| size == 1).then_some(shape.len() - 1)?
        }
    };
    Some([&shape[..rows], &shape[rows..]].iter().map(|axes| axes.iter().product()).collect())
}

/// How many axes of the second operand are summed, if they come first and in the first one's order.
fn summed_axes(equation: &str, rank: usize) -> Option<usize> {
    let (terms, output) = equation.split_once("->")?;
    let (left, right) = terms.split_once(',')?;
    let summed: String = left.chars().filter(|&label| !output.contains(label)).collect();
    let mut kept = right.strip_prefix(&summed)?.chars();
    let is_matrix = right.len() == rank && kept.all(|x| output.contains(x) && !left.contains(x));
    is_matrix.then_some(summed.len())
}
