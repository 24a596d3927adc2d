//! TensorFlow's file formats, graphs and ops, and their lowering to the IR.
//!
//! A file is read into a [`Graph`], which is pruned to a [`Function`]. Sets of its nodes are
//! extracted as [`Subgraph`]s, and [`lower`] turns each into a program for concrete argument types.
//! The [`Entry`] of an op says how it runs.
//!
//! Reading a node never fails because of its op or attributes: a fault shows only if the node has to
//! run. Nothing recurses over a graph, and functions nest no deeper than [`limits`] allows.

mod attr;
mod canonical;
mod constants;
mod data_type;
mod error;
mod executor_ops;
mod format;
mod frames;
mod function;
mod graph;
pub mod limits;
pub mod list_rules;
mod literal;
mod lower;
mod node;
mod ops;
mod passes;
pub mod proto;
pub mod random_state;
mod right_sides;
mod role;
mod schema;
mod segment_counts;
mod sparse_updates;
mod subgraph;
mod table;
mod taped_loops;

pub use crate::ops::{multinomial, philox};
pub use attr::{Attr, FromAttr};
pub use data_type::{DataType, PartialShape};
pub use error::{Error, LowerError, Result};
pub use format::{Assets, Loader, Signature, StoredModel, TensorInfo, Variables, decode_text};
pub use frames::Frames;
pub use function::Function;
pub use graph::{Edge, Graph, NodeId, Output, reachable};
pub use literal::Literal;
pub use lower::{Context, Lowered, lower};
pub use node::Node;
pub use role::Role;
pub use segment_counts::{is_sorted_segment_reduction, segment_count};
pub use subgraph::{Extraction, Param, ParamKind, Subgraph};
pub use table::{DTypes, Effects, Entry, HostFn, InputUse};
