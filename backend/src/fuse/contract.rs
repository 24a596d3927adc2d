//! Tile-and-fuse with array contraction: runs neighbouring kernels tile by tile.
//!
//! If each tile of a kernel reads only what the same tile of the one before wrote, a thread can take a
//! tile through all of them with no barrier. The values between them shrink to one tile for each thread,
//! and stay in its cache: attention's scores, a depthwise convolution's result, Winograd's transforms,
//! the panels of a large matrix. No sum crosses a tile, so the bits stay the same and estimates may decide.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use tensorlift_ir::{Program, Size, Value};

use super::nest::{Access, Node};
use super::{Group, Kind, Layout, Nest, owner};
use crate::target::Target;

/// Bounds how many groups a chain spans, and so the search.
const MAX_SPAN: usize = 10;
/// A symbolic axis is cut into all its positions, and a fixed one also into up to this many tiles.
const MAX_PARTS: usize = 256;

/// Kernels that run one after another for each tile.
#[derive(Clone)]
pub(crate) struct Chain {
    /// The work of one tile.
    pub members: Vec<Member>,
    /// The number of tiles along each axis.
    pub counts: Vec<Size>,
    /// The buffers that no other group uses, and the elements that one tile has of each.
    pub locals: BTreeMap<Value, Size>,
}

#[derive(Clone)]
pub(crate) struct Member {
    pub nest: Nest,
    /// For each buffer, by how many elements a step along each axis of tiles moves it.
    pub strides: FxHashMap<Value, SmallVec<[Size; 2]>>,
}

/// The groups that write and read each buffer.
#[derive(Default)]
struct Users {
    writers: Vec<usize>,
    readers: Vec<usize>,
    is_result: bool,
}

pub(crate) fn contract(program: &Program, groups: Vec<Group>, target: &Target) -> Vec<Group> {
    let is_large =
        |buffer: &Value| program[*buffer].ty.bytes().estimate() > target.contract_from_bytes;
    if !groups.iter().any(|group| group.writes().iter().any(is_large)) {
        return groups;
    }
    let mut users = FxHashMap::<Value, Users>::default();
    for (at, group) in groups.iter().enumerate() {
        group.writes().into_iter().for_each(|x| users.entry(x).or_default().writers.push(at));
        group.reads(program).into_iter().for_each(|x| users.entry(x).or_default().readers.push(at));
    }
    program
        .results()
        .iter()
        .for_each(|&x| users.entry(owner(program, x)).or_default().is_result = true);
    let search = Search { program, target, groups: &groups, users };

    let (mut found, mut first) = (Vec::new(), 0);
    while first < groups.len() {
        let (mut members, mut chain) = (vec![first], None::<Chain>);
        for at in 0.. {
            let Some(&member) = members.get(at) else { break };
            for buffer in groups[member].writes().iter().filter(|it| is_large(it)) {
                let mut more = [&members[..], &search.users[buffer].readers].concat();
                more.sort_unstable();
                more.dedup();
                let allowed = chain
                    .as_ref()
                    .map_or(usize::MAX, |it| it.largest(program).max(target.contracted_bytes));
                if more != members
                    && let Some(longer) = search.chain(&more)
                    && longer.locals.contains_key(buffer)
                    && longer.largest(program) <= allowed
                {
                    (members, chain) = (more, Some(longer));
                }
            }
        }
        first = members[members.len() - 1] + 1;
        found.extend(chain.map(|chain| (members, chain)));
    }
    // A chain takes the place of its last member, after the groups that lay between its members.
    let mut groups = Vec::from_iter(groups.into_iter().map(Some));
    for (members, chain) in found {
        members.iter().for_each(|&at| groups[at] = None);
        groups[members[members.len() - 1]] = Some(Group::Chain(chain));
    }
    groups.into_iter().flatten().collect()
}

struct Search<'a> {
    program: &'a Program,
    target: &'a Target,
    groups: &'a [Group],
    users: FxHashMap<Value, Users>,
}

impl Search<'_> {
    /// The groups at these ascending positions in tiles, if that is possible and pays.
    fn chain(&self, positions: &[usize]) -> Option<Chain> {
        let (first, last) = (positions[0], positions[positions.len() - 1]);
        let member = |&at: &usize| match &self.groups[at] {
            Group::Kernel(nest) if last - first < MAX_SPAN => {
                Some(Member { nest: nest.clone(), strides: FxHashMap::default() })
            }
            _ => None,
        };
        let members: Vec<_> = positions.iter().map(member).collect::<Option<_>>()?;
        let mut locals = BTreeMap::new();
        for (store, _) in members.iter().flat_map(|member| &member.nest.stores) {
            let Users { writers, readers, is_result } = &self.users[&store.buffer];
            let (inside, outside): (Vec<usize>, Vec<_>) =
                readers.iter().partition(|at| positions.contains(at));
            if outside.iter().any(|&at| at < last) || !inside.is_empty() && writers.len() > 1 {
                return None;
            }
            // Any other GEMM gains more from the chain that it would start or end by itself.
            let is_streamed = |&at: &usize| match &self.groups[at] {
                Group::Kernel(nest) if panels(nest).is_some_and(|it| it.buffer == store.buffer) => {
                    at == first + 1 && rows_per_panel(nest) <= self.target.max_streamed_rows
                }
                _ => true,
            };
            inside.iter().all(is_streamed).then_some(())?;
            if outside.is_empty() && !is_result {
                locals.insert(store.buffer, self.program[store.buffer].ty.elements());
            }
        }
        let mut chain = Chain { members, counts: Vec::new(), locals };
        while chain.largest(self.program) > self.target.contracted_bytes
            && let Some(finer) = self.finer(&chain)
        {
            chain = finer;
        }
        (!chain.counts.is_empty()).then_some(chain)
    }

    /// Cuts the outermost axis that can be cut, into the fewest tiles that are small enough.
    fn finer(&self, chain: &Chain) -> Option<Chain> {
        let extents = chain.members.iter().flat_map(|member| parallel_dims(&member.nest));
        let mut counts: Vec<_> =
            extents.map(|(_, extent)| extent).chain((2..=MAX_PARTS).map(Size::from)).collect();
        counts.sort_by_key(|count| count.estimate());
        counts.dedup();
        parallel_dims(&chain.members[0].nest).into_iter().find_map(|(unit, extent)| {
            let mut best = None::<Chain>;
            for &count in counts.iter().filter(|count| count.divides(extent) && !count.is(1)) {
                if best
                    .as_ref()
                    .is_some_and(|it| it.largest(self.program) <= self.target.contracted_bytes)
                {
                    break;
                }
                best = chain
                    .cut(self.program, unit * extent / count, count)
                    .filter(|it| self.pays(chain, it))
                    .or(best);
            }
            best
        })
    }

    fn pays(&self, coarse: &Chain, fine: &Chain) -> bool {
        let keeps_rows = |(coarse, fine): (&Member, &Member)| {
            rows_per_panel(&fine.nest)
                >= rows_per_panel(&coarse.nest).min(self.target.min_tile_rows)
        };
        fine.largest(self.program) >= self.target.min_tile_bytes
            && coarse.members.iter().zip(&fine.members).all(keeps_rows)
    }
}

impl Chain {
    /// The bytes of the largest local buffer.
    fn largest(&self, program: &Program) -> usize {
        let bytes = |(&buffer, &elements): (&Value, &Size)| {
            (elements * program[buffer].ty.dtype.size()).estimate()
        };
        self.locals.iter().map(bytes).max().unwrap_or(0)
    }

    /// Takes `count` steps of the first member, from this unit up, as one more axis of tiles. The other
    /// members follow the buffers that they read.
    fn cut(&self, program: &Program, first_unit: Size, count: Size) -> Option<Self> {
        // The stride of the axis in each buffer that a member writes, and whether tiles keep to it.
        let mut written = FxHashMap::<Value, (Size, bool)>::default();
        let mut members = Vec::new();
        for Member { nest, strides } in &self.members {
            let mut passed =
                nest.loads().filter_map(|load| Some((load, written.get(&load.buffer)?.0)));
            let unit = match passed.next() {
                Some((load, stride)) => unit_of(nest, &load.layout, stride, count)?,
                None => Some(first_unit).filter(|_| members.is_empty())?,
            };
            let mut own = FxHashMap::default();
            for access in nest.accesses() {
                let stride = access.layout.stride_at(unit);
                (*own.entry(access.buffer).or_insert(stride) == stride).then_some(())?;
            }
            let without = |_, layout: &Layout| layout.without(unit, count, nest.size);
            let part = nest.with_layouts(nest.size / count, without);
            let dims = Vec::from_iter(part.splits()?.dims());
            let is_apart = |layout: &Layout, stride| keeps_to_tile(layout, &dims, stride, count);
            let is_tiled = |(whole, part): (&Node, &Node)| match (&whole.kind, part.kind.access()) {
                (Kind::Position(layout), _) => layout.stride_at(unit).is(0),
                // Indexed loads and pairs reach elements that their layouts do not name. So do panels,
                // but only within one matrix of a batch.
                (kind, Some(load)) if let Some(&axis) = written.get(&load.buffer) => {
                    matches!(kind, Kind::Load(_) | Kind::LoadPanel(_))
                        && whole.dtype == program[load.buffer].ty.dtype
                        && axis == (own[&load.buffer], true)
                        && is_apart(&load.layout, axis.0)
                }
                _ => true,
            };
            nest.nodes.iter().zip(&part.nodes).all(is_tiled).then_some(())?;
            for (store, _) in &part.stores {
                let stride = own[&store.buffer];
                written.insert(store.buffer, (stride, is_apart(&store.layout, stride)));
            }

            let is_local = |buffer: &Value| self.locals.contains_key(buffer);
            let nest =
                part.with_layouts(part.size, |buffer, layout| match buffer.filter(is_local) {
                    Some(buffer) => layout.contracted(own[&buffer], count),
                    None => layout.clone(),
                });
            nest.splits()?;
            let mut strides = strides.clone();
            for (buffer, stride) in own {
                strides.entry(buffer).or_default().push(if is_local(&buffer) {
                    Size::ZERO
                } else {
                    stride
                });
            }
            members.push(Member { nest, strides });
        }
        let shrunk = |(&buffer, &elements): (&Value, &Size)| {
            (written[&buffer].0 * count).divides(elements).then(|| (buffer, elements / count))
        };
        let locals = self.locals.iter().map(shrunk).collect::<Option<_>>()?;
        Some(Self { members, counts: [&self.counts[..], &[count]].concat(), locals })
    }
}

/// The `(unit, extent)` of each dimension that tiles may cut, outermost first.
fn parallel_dims(nest: &Nest) -> Vec<(Size, Size)> {
    let inside = nest.reduction_extent * nest.panels.map_or(Size::ONE, |panels| panels.columns);
    let dims = nest.splits().map_or(Vec::new(), |splits| splits.dims().rev().collect());
    dims.into_iter().filter(|&(unit, _)| inside.divides(unit)).collect()
}

/// The unit from which `count` steps of the nest move `layout` by `stride` each.
fn unit_of(nest: &Nest, layout: &Layout, stride: Size, count: Size) -> Option<Size> {
    parallel_dims(nest).into_iter().find_map(|(unit, extent)| {
        let own = Some(layout.stride_at(unit)).filter(|own| own.hint() > 0 && stride.hint() > 0)?;
        let steps = stride.exact_div(own)?;
        (steps * count).divides(extent).then_some(unit * steps)
    })
}

/// Whether the first tile stays at position 0 of the buffer's axis with this stride and extent.
fn keeps_to_tile(layout: &Layout, dims: &[(Size, Size)], stride: Size, count: Size) -> bool {
    if stride.hint() <= 0 {
        return false;
    }
    let above = stride * count;
    let first = layout.offset.long_division(above).1;
    let steps = dims.iter().map(|&(unit, extent)| (layout.stride_at(unit), extent));
    let mut inner = steps.filter(|&(step, _)| !above.divides(step));
    let last = inner.try_fold(first, |last, (step, extent)| {
        Size::ZERO.always_at_most(step).then(|| last + step * (extent - 1))
    });
    Size::ZERO.always_at_most(first) && last.is_some_and(|last| (last + 1).always_at_most(stride))
}

/// A GEMM's packed right side.
fn panels(nest: &Nest) -> Option<&Access> {
    nest.nodes.iter().find(|node| matches!(node.kind, Kind::LoadPanel(_)))?.kind.access()
}

/// How many rows of a GEMM share each panel.
fn rows_per_panel(nest: &Nest) -> usize {
    let Some(Access { layout, .. }) = panels(nest) else { return usize::MAX };
    let rows = parallel_dims(nest).into_iter().filter(|&(unit, _)| layout.stride_at(unit).is(0));
    rows.map(|(_, extent)| extent).product::<Size>().estimate()
}
