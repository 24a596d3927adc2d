//! Loads a binary `GraphDef` from a file: first its structure, and then its weights.
//!
//! A constant comes before its readers, which decide the layout that it is read into.

use std::fs::File;
use std::io::{self, BufReader, Seek};
use std::ops::Range;

use prost::Message;
use tensorlift_ir::Type;

use super::import::{Unlinked, decode_with, read_node};
use super::weights::{Extent, Loader, read_weights};
use super::wire::{self, cut_short};
use crate::proto::{AttrKind, NodeDef};
use crate::right_sides::as_right_side;
use crate::{Graph, Literal, NodeId};

/// A smaller node is read sooner than it is skipped.
const SKIP_FROM_BYTES: u64 = 32 << 10;

/// The numbers of `NodeDef.attr`, its entry's value, `AttrValue.tensor` and `TensorProto.tensor_content`.
const TENSOR_CONTENT: [u64; 4] = [5, 2, 8, 4];

pub(super) fn load(file: &File, loader: Loader) -> io::Result<Graph> {
    let (mut reader, end) = (BufReader::new(file), file.metadata()?.len());
    reader.rewind()?;
    let (mut ids, mut extents) = (Vec::new(), Vec::new());
    let graph = decode_with(reader, |reader, position, length| {
        if length >= SKIP_FROM_BYTES {
            let start = reader.stream_position()?;
            if length > end.saturating_sub(start) {
                return Err(cut_short());
            }
            if let Some((node, offset, ty)) = skip_weight(reader, start..start + length)? {
                ids.push(NodeId::new(position));
                extents.push(Extent { offset, ty, panels: Vec::new() });
                return Ok(node);
            }
            reader.seek(io::SeekFrom::Start(start))?;
        }
        read_node(reader, length)
    });
    let graph = graph.map_err(io::Error::other)?;
    for (&id, extent) in ids.iter().zip(&mut extents) {
        let operand = as_right_side(&graph, &[id], &extent.ty, |_| true);
        extent.panels = operand.as_ref().map(loader.panels_for).unwrap_or_default();
    }
    let blame = |(at, why)| io::Error::other(format!("node '{}': {why}", graph[ids[at]].name));
    let weights = read_weights(file, &extents, false, loader.threads).map_err(blame)?;
    let mut nodes = graph.into_nodes();
    for (id, (weight, _)) in ids.into_iter().zip(weights) {
        nodes[id.index()] = nodes[id.index()].clone().with("value", Literal::Dense(weight));
    }
    Graph::new(nodes).map_err(io::Error::other)
}

/// A dense constant without its value, with that value's offset and type. Other nodes give `None`.
fn skip_weight(
    reader: &mut BufReader<&File>,
    node: Range<u64>,
) -> io::Result<Option<(Unlinked, u64, Type)>> {
    let mut skipped = Vec::new();
    let bytes = wire::read_skipping(reader, node.end, &TENSOR_CONTENT, &mut skipped)?;
    let mut proto = NodeDef::decode(&bytes[..])?;
    if let ("Const", [content]) = (&*proto.op, &skipped[..])
        && let Some(AttrKind::Tensor(tensor)) = proto.attr.remove("value").and_then(|x| x.value)
        && tensor.tensor_content[..] == content.start.to_le_bytes()
        && let Some(ty) = tensor.dense_type((content.end - content.start) as usize)
    {
        return Ok(Some((proto.into(), content.start, ty)));
    }
    Ok(None)
}
