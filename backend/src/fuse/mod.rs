//! Fusion: from a program to a list of nests and opaque instructions.
//!
//! First [`stored`] picks the values that get a buffer, and [`build`] makes plain nests for each, with
//! the other values inlined. Then [`merge`] joins nests that walk the same elements, and stores that
//! nothing reads any more are dropped.

mod build;
mod index;
mod layout;
mod merge;
mod nest;
mod order;
mod stored;
mod width;

pub(crate) use layout::{Cuts, Layout};
pub(crate) use nest::{Access, Kind, Nest, Panels};
use rustc_hash::{FxHashMap, FxHashSet};
pub(crate) use stored::{TINY, owner};
use tensorlift_ir::{Alias, Op, Program, Value};

/// Work that runs as one step.
pub(crate) enum Unit {
    Kernel(Nest),
    /// An instruction that the plan carries out itself, and the values that this defines.
    Opaque {
        instr: Value,
        defines: Vec<Value>,
    },
    /// The parts of one loop, none of which needs another.
    Together(Vec<Unit>),
}

impl Unit {
    /// The buffers that the unit reads.
    pub fn reads(&self, program: &Program) -> Vec<Value> {
        match self {
            Self::Kernel(nest) => nest.loads().map(|load| load.buffer).collect(),
            Self::Opaque { instr, .. } => {
                program[*instr].operands.iter().map(|&x| owner(program, x)).collect()
            }
            Self::Together(parts) => parts.iter().flat_map(|part| part.reads(program)).collect(),
        }
    }

    /// The buffers that the unit writes, in whole or in part.
    pub fn writes(&self) -> Vec<Value> {
        match self {
            Self::Kernel(nest) => nest.stores.iter().map(|(store, _)| store.buffer).collect(),
            Self::Opaque { defines, .. } => defines.clone(),
            Self::Together(parts) => parts.iter().flat_map(Self::writes).collect(),
        }
    }

    /// The instruction of a unit that is no kernel, or that of its first part.
    pub fn instr(&self) -> Option<Value> {
        match self {
            Self::Kernel(_) => None,
            Self::Opaque { instr, .. } => Some(*instr),
            Self::Together(parts) => parts[0].instr(),
        }
    }
}

/// The units of an expanded, tidy program, in an order to run them. That order favours `aliases`.
pub(crate) fn fuse(program: &Program, aliases: &[Alias], enabled: bool) -> Vec<Unit> {
    let mut units = with_loops_together(program, plain_units(program, enabled));
    if enabled {
        units = merged(program, order::by_depth(program, units));
    }
    order::by_demand(program, aliases, without_dead_stores(program, units))
}

fn plain_units(program: &Program, fuse: bool) -> Vec<Unit> {
    let mut stored = stored::stored_values(program, fuse);
    let mut projections = FxHashMap::<Value, Vec<Value>>::default();
    let mut units = Vec::new();
    for value in program.values().rev() {
        let instr = &program[value];
        match instr.op {
            Op::Result(_) => projections.entry(instr.operands[0]).or_default().push(value),
            Op::Check(_) | Op::If { .. } | Op::While { .. } => {
                units.push(Unit::Opaque {
                    instr: value,
                    defines: projections.remove(&value).unwrap_or_default(),
                });
            }
            ref op if stored::is_opaque(op) => {
                units.push(Unit::Opaque { instr: value, defines: vec![value] })
            }
            Op::Param(_) | Op::Const(_) => {}
            _ if stored[value.index()] => {
                units.extend(
                    build::nests_for(program, value, &mut stored).into_iter().map(Unit::Kernel),
                );
            }
            _ => {}
        }
    }
    units.reverse();
    units
}

/// Moves a loop down to the next one if they are parts of one, and nothing needs it before that.
fn with_loops_together(program: &Program, units: Vec<Unit>) -> Vec<Unit> {
    let loop_of = |unit: &Unit| {
        let instr = &program[unit.instr()?];
        matches!(instr.op, Op::While { .. }).then_some((instr.origin, &instr.op))
    };
    let (mut joined, mut movable) = (Vec::<Unit>::new(), None::<usize>);
    for mut unit in units {
        movable = movable.filter(|&at| {
            let results = joined[at].writes();
            !unit.reads(program).iter().any(|read| results.contains(read))
        });
        if let Some(own) = loop_of(&unit) {
            if let Some(at) = movable.filter(|&at| loop_of(&joined[at]) == Some(own)) {
                let mut parts = match joined.remove(at) {
                    Unit::Together(parts) => parts,
                    first => vec![first],
                };
                parts.push(unit);
                unit = Unit::Together(parts);
            }
            movable = Some(joined.len());
        }
        joined.push(unit);
    }
    joined
}

/// Joins each nest to the last unit that it depends on, or to a later one that reads what it reads.
/// Neither can make a cycle.
fn merged(program: &Program, units: Vec<Unit>) -> Vec<Unit> {
    let mut groups: Vec<Unit> = Vec::new();
    let mut last_writer = FxHashMap::<Value, usize>::default();
    let mut last_reader = FxHashMap::<Access, usize>::default();
    for unit in units {
        let producer = unit.reads(program).iter().filter_map(|x| last_writer.get(x).copied()).max();
        let writes = unit.writes();
        let mut swept = Vec::new();
        let mut joined = None;
        if let Unit::Kernel(nest) = &unit {
            let whole = |load: &&Access| {
                program[load.buffer].ty.elements() == nest.size && load.layout.is_identity()
            };
            swept.extend(nest.loads().filter(whole).cloned());
            let sibling = swept.iter().filter_map(|load| last_reader.get(load).copied()).max();
            let mut candidates =
                producer.into_iter().chain(sibling.filter(|&sibling| Some(sibling) > producer));
            joined = candidates.find_map(|at| match &groups[at] {
                Unit::Kernel(group) => merge::merge(group, nest).map(|both| (at, both)),
                Unit::Opaque { .. } | Unit::Together(_) => None,
            });
        }
        let at = if let Some((at, both)) = joined {
            groups[at] = Unit::Kernel(both);
            at
        } else {
            groups.push(unit);
            groups.len() - 1
        };
        for buffer in writes {
            last_writer.entry(buffer).and_modify(|last| *last = at.max(*last)).or_insert(at);
        }
        last_reader.extend(swept.into_iter().map(|load| (load, at)));
    }
    groups
}

fn without_dead_stores(program: &Program, mut units: Vec<Unit>) -> Vec<Unit> {
    let mut read: FxHashSet<_> = program.results().iter().map(|&x| owner(program, x)).collect();
    for unit in units.iter_mut().rev() {
        if let Unit::Kernel(nest) = unit {
            nest.retain_stores(|store| read.contains(&store.buffer));
        }
        read.extend(unit.reads(program));
    }
    units.retain(|unit| !matches!(unit, Unit::Kernel(nest) if nest.stores.is_empty()));
    units
}
