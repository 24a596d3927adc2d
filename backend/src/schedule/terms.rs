//! Expands a nest's scalars into lane operations, and sorts those into the stages of its reduction.

use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use tensorlift_ir::{DType, ReduceOp, ScalarOp, Size};

use crate::fuse::{Access, Kind, Layout, Nest};
use crate::loops::{Lane, LaneBuilder, LaneOp, decode, encode, expand, stored_dtype};
use crate::target::{Extension, Target};

/// A position in [`Terms::all`].
pub(super) type TermId = usize;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Term {
    pub lane: Lane,
    pub kind: TermKind,
    pub operands: SmallVec<[TermId; 3]>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum TermKind {
    Const(u64),
    Position(Layout),
    Load(Access, DType),
    LoadAt(Access, DType, Size),
    LoadPanel(Access, DType),
    Op(LaneOp),
    /// Reduces its operands with this op, from these initial bits.
    Fold(LaneOp, u64),
}

impl TermKind {
    pub fn layout(&self) -> Option<&Layout> {
        match self {
            Self::Position(layout) => Some(layout),
            Self::Load(access, _) | Self::LoadAt(access, ..) | Self::LoadPanel(access, _) => {
                Some(&access.layout)
            }
            Self::Const(_) | Self::Op(_) | Self::Fold(..) => None,
        }
    }
}

pub(super) struct Store {
    pub access: Access,
    pub dtype: DType,
    pub value: TermId,
}

/// One pass over the reduced dimensions.
#[derive(Default)]
pub(super) struct Stage {
    pub folds: Vec<TermId>,
    pub stores: Vec<Store>,
    /// What this pass leaves in scratch memory for later ones.
    pub saves: Vec<TermId>,
    /// What it reloads from scratch memory.
    pub restores: Vec<TermId>,
    /// Everything that it needs, operands first.
    pub terms: Vec<TermId>,
}

#[derive(Default)]
pub(super) struct Terms {
    /// Each comes after its operands.
    pub all: Vec<Term>,
    pub stages: Vec<Stage>,
    /// What runs once for each result, after the stages. Without a reduction, that is everything.
    pub last: Stage,
    ids: FxHashMap<Term, TermId>,
}

impl Terms {
    pub fn new(nest: &Nest, target: &Target) -> Self {
        let mut terms = Self::default();
        let mut ids = Vec::with_capacity(nest.nodes.len());
        for node in &nest.nodes {
            let operands: SmallVec<[TermId; 3]> =
                node.operands.iter().map(|&operand| ids[operand]).collect();
            let (dtype, raw) = (node.dtype, stored_dtype(node.dtype));
            let mut load = |kind| {
                let bits = terms.push(Lane::of(raw), kind, &operands);
                decode(&mut terms, dtype, bits)
            };
            ids.push(match &node.kind {
                Kind::Load(access) => load(TermKind::Load(access.clone(), raw)),
                Kind::LoadAt(access, scale) => load(TermKind::LoadAt(access.clone(), raw, *scale)),
                Kind::LoadPanel(access) => load(TermKind::LoadPanel(access.clone(), raw)),
                &Kind::Const(bits) => terms.constant(Lane::of(dtype), bits),
                Kind::Position(layout) => {
                    terms.push(Lane::I32, TermKind::Position(layout.clone()), &[])
                }
                &Kind::Map(op) => {
                    let last = node.operands[node.operands.len() - 1];
                    expand(&mut terms, op, nest.nodes[last].dtype, &operands)
                }
                &Kind::Reduce(op) => terms.reduce(op, dtype, operands[0]),
                Kind::SumOfProducts if dtype.is_float() => {
                    terms.push(Lane::of(dtype), TermKind::Fold(LaneOp::MulAdd, 0), &operands)
                }
                Kind::SumOfProducts => {
                    let product = terms.op(LaneOp::Mul, Lane::of(dtype), &operands);
                    terms.reduce(ReduceOp::Sum, dtype, product)
                }
                Kind::SumOfPairProducts if dtype.is_float() => {
                    terms.push(Lane::F32, TermKind::Fold(LaneOp::DotBf16, 0), &operands)
                }
                Kind::SumOfPairProducts => {
                    let pairs =
                        [operands[0], terms.op(LaneOp::WidenBytes, Lane::I32, &operands[1..])];
                    if target.has(Extension::Vnni) {
                        terms.push(Lane::I32, TermKind::Fold(LaneOp::DotI16, 0), &pairs)
                    } else {
                        let products = terms.op(LaneOp::MulI16Pairs, Lane::I32, &pairs);
                        terms.reduce(ReduceOp::Sum, dtype, products)
                    }
                }
            });
        }
        let store = |(access, node): &(Access, usize)| {
            let dtype = nest.nodes[*node].dtype;
            Store {
                access: access.clone(),
                dtype: stored_dtype(dtype),
                value: encode(&mut terms, dtype, ids[*node]),
            }
        };
        let stores = nest.stores.iter().map(store).collect();
        terms.sort_into_stages(stores, nest.reduction_extent);
        terms
    }

    /// Which terms depend on a layout for which `moves` holds. A fold counts if `in_folds`.
    pub fn varying(&self, moves: impl Fn(&Layout) -> bool, in_folds: bool) -> Vec<bool> {
        let mut varies = Vec::<bool>::with_capacity(self.all.len());
        for term in &self.all {
            varies.push(match term.kind {
                TermKind::Fold(..) => in_folds,
                _ => {
                    term.kind.layout().is_some_and(&moves)
                        || term.operands.iter().any(|&x| varies[x])
                }
            });
        }
        varies
    }

    /// A GEMM's load from its packed right side.
    pub fn panel_load(&self) -> Option<(&Access, DType)> {
        self.all.iter().find_map(|term| match &term.kind {
            TermKind::LoadPanel(load, dtype) => Some((load, *dtype)),
            _ => None,
        })
    }

    fn push(&mut self, lane: Lane, kind: TermKind, operands: &[TermId]) -> TermId {
        *self.ids.entry(Term { lane, kind, operands: operands.into() }).or_insert_with_key(|term| {
            self.all.push(term.clone());
            self.all.len() - 1
        })
    }

    fn reduce(&mut self, op: ReduceOp, dtype: DType, x: TermId) -> TermId {
        let lane = Lane::of(dtype);
        let float = |value: f64| {
            if lane == Lane::F32 { (value as f32).to_bits().into() } else { value.to_bits() }
        };
        let sign = if lane == Lane::I64 { 1 << 63 } else { 1 << 31 };
        // A symbolic axis may be empty, and then the start has to survive the cast to a narrow dtype.
        let (least, greatest) = match dtype {
            DType::I8 => (i32::from(i8::MIN).cast_unsigned().into(), i8::MAX as u64),
            DType::I16 => (i32::from(i16::MIN).cast_unsigned().into(), i16::MAX as u64),
            _ => (sign, sign - 1),
        };
        let (fold, start) = match (op, dtype.is_float()) {
            (ReduceOp::Sum, _) => (LaneOp::Add, 0),
            (ReduceOp::Prod, true) => (LaneOp::Mul, float(1.0)),
            (ReduceOp::Prod, false) => (LaneOp::Mul, 1),
            (ReduceOp::Max, true) => (LaneOp::Max, float(f64::NEG_INFINITY)),
            (ReduceOp::Max, false) => (LaneOp::Max, least),
            (ReduceOp::Min, true) => (LaneOp::Min, float(f64::INFINITY)),
            (ReduceOp::Min, false) => (LaneOp::Min, greatest),
            (ReduceOp::All, _) => (LaneOp::And, 1),
            (ReduceOp::Any, _) => (LaneOp::Or, 0),
        };
        // Lanes compare as signed numbers, which orders unsigned ones once their top bit is flipped.
        if matches!(dtype, DType::U32 | DType::U64) && matches!(op, ReduceOp::Max | ReduceOp::Min) {
            let sign = self.constant(lane, sign);
            let flipped = self.op(LaneOp::Xor, lane, &[x, sign]);
            let extreme = self.push(lane, TermKind::Fold(fold, start), &[flipped]);
            return self.op(LaneOp::Xor, lane, &[extreme, sign]);
        }
        let total = self.push(lane, TermKind::Fold(fold, start), &[x]);
        if dtype.is_integer() && dtype.size() < 4 {
            expand(self, ScalarOp::Cast(dtype), DType::I32, &[total])
        } else {
            total
        }
    }

    fn sort_into_stages(&mut self, stores: Vec<Store>, reduction_extent: Size) {
        // How many passes must end before a term can be computed.
        let mut after = Vec::<usize>::with_capacity(self.all.len());
        for (id, term) in self.all.iter().enumerate() {
            let stage = term.operands.iter().map(|&x| after[x]).max().unwrap_or(0);
            let is_fold = matches!(term.kind, TermKind::Fold(..));
            if is_fold {
                stage_at(&mut self.stages, stage).folds.push(id);
            }
            after.push(stage + usize::from(is_fold));
        }
        for store in stores {
            let in_reduction = store.access.layout.varies_within(reduction_extent);
            let stage = if in_reduction {
                stage_at(&mut self.stages, after[store.value])
            } else {
                &mut self.last
            };
            stage.stores.push(store);
        }

        let varies = self.varying(|layout| layout.varies_within(reduction_extent), false);
        let is_source = |id: TermId| !varies[id] || self.all[id].operands.is_empty();
        // One instruction on loads costs no more than a store and a load.
        let worth_saving =
            |id: TermId| varies[id] && !self.all[id].operands.iter().all(|&x| is_source(x));
        let mut home = vec![None; self.all.len()];
        for at in 0..=self.stages.len() {
            let stage = self.stages.get(at).unwrap_or(&self.last);
            let mut needed = vec![false; self.all.len()];
            let folded =
                stage.folds.iter().flat_map(|&fold| self.all[fold].operands.iter().copied());
            folded
                .chain(stage.stores.iter().map(|store| store.value))
                .for_each(|id| needed[id] = true);
            let (mut terms, mut restores) = (Vec::new(), Vec::new());
            for id in (0..self.all.len()).rev() {
                if !needed[id] {
                    continue;
                }
                terms.push(id);
                let first: usize = *home[id].get_or_insert(at);
                if first < at && worth_saving(id) {
                    restores.push(id);
                    if !self.stages[first].saves.contains(&id) {
                        self.stages[first].saves.push(id);
                    }
                } else if !matches!(self.all[id].kind, TermKind::Fold(..)) {
                    self.all[id].operands.iter().for_each(|&x| needed[x] = true);
                }
            }
            terms.reverse();
            let stage = self.stages.get_mut(at).unwrap_or(&mut self.last);
            (stage.terms, stage.restores) = (terms, restores);
        }
    }
}

fn stage_at(stages: &mut Vec<Stage>, at: usize) -> &mut Stage {
    if stages.len() <= at {
        stages.resize_with(at + 1, Stage::default);
    }
    &mut stages[at]
}

impl LaneBuilder for Terms {
    type Id = TermId;

    fn constant(&mut self, lane: Lane, bits: u64) -> TermId {
        self.push(lane, TermKind::Const(bits), &[])
    }

    fn op(&mut self, op: LaneOp, result: Lane, operands: &[TermId]) -> TermId {
        self.push(result, TermKind::Op(op), operands)
    }

    fn as_constant(&self, id: TermId) -> Option<u64> {
        match self.all[id].kind {
            TermKind::Const(bits) => Some(bits),
            _ => None,
        }
    }
}
