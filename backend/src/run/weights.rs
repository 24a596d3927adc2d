//! Remembers what was derived from weights.
//!
//! A prepared value holds its sources. Shared tensors are never written, so while it lives, the same
//! addresses mean the same contents.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, LazyLock, Weak};

use parking_lot::Mutex;
use rustc_hash::{FxHashMap, FxHashSet};
use tensorlift_ir::{RunError, Striped, Tensor};

use crate::plan::WeightPlan;

/// Weights that changed before this many runs in a row are being trained.
const CHANGES_IN_A_ROW: usize = 3;

static LIMIT_BYTES: AtomicUsize = AtomicUsize::new(usize::MAX);
static HELD_BYTES: AtomicUsize = AtomicUsize::new(0);

/// Every prepared value that is alive, by its transform's hash and its sources' addresses.
static ALIVE: LazyLock<Mutex<FxHashMap<Key, Weak<Prepared>>>> = LazyLock::new(Mutex::default);

type Key = (u128, Vec<usize>);

/// Runs the transform at this position on its sources.
pub(super) type Make<'a> = dyn FnMut(usize, &mut [Tensor]) -> Result<Tensor, RunError> + 'a;

struct Prepared {
    value: Tensor,
    /// Zero if the value is its source's own memory.
    added_bytes: usize,
    _sources: Vec<Tensor>,
}

impl Drop for Prepared {
    fn drop(&mut self) {
        HELD_BYTES.fetch_sub(self.added_bytes, Relaxed);
    }
}

/// The prepared values of one plan.
pub(super) struct Binding {
    plan: Weak<WeightPlan>,
    /// The arguments that they came from: position and address.
    weights: Vec<(usize, usize)>,
    values: Vec<Arc<Prepared>>,
}

impl Binding {
    /// Prepares all values. Those that are alive elsewhere are reused if `share` holds.
    pub fn new(
        plan: &Arc<WeightPlan>,
        args: &[Tensor],
        share: bool,
        make: &mut Make<'_>,
    ) -> Result<Self, RunError> {
        let mut binding =
            Self { plan: Arc::downgrade(plan), weights: Vec::new(), values: Vec::new() };
        for preparation in &plan.preparations {
            let source = |&at: &usize| {
                args.get(at).unwrap_or_else(|| &binding.values[at - args.len()].value).clone()
            };
            let mut sources: Vec<_> = preparation.sources.iter().map(source).collect();
            let addresses: Vec<_> = sources.iter().map(Tensor::address).collect();
            let weights = preparation.sources.iter().copied().zip(addresses.iter().copied());
            binding.weights.extend(weights.filter(|&(at, _)| at < args.len()));

            let transform = &plan.transforms[preparation.transform];
            let key = (transform.hash, addresses);
            let alive = share.then(|| ALIVE.lock().get(&key).and_then(Weak::upgrade)).flatten();
            binding.values.push(match alive {
                Some(prepared) => prepared,
                None => {
                    let (value, added_bytes) =
                        match transform.packs.and_then(|panels| sources[0].packed(&panels)) {
                            Some(packed) => (packed.clone(), 0),
                            None => {
                                let value = make(preparation.transform, &mut sources)?;
                                let bytes = value.ty().bytes();
                                (value, bytes)
                            }
                        };
                    HELD_BYTES.fetch_add(added_bytes, Relaxed);
                    let prepared = Arc::new(Prepared { value, added_bytes, _sources: sources });
                    if share {
                        announce(key, &prepared);
                    }
                    prepared
                }
            });
        }
        Ok(binding)
    }

    pub fn values(&self) -> impl Iterator<Item = &Tensor> {
        self.values.iter().map(|prepared| &prepared.value)
    }

    fn is_current(&self, args: &[Tensor]) -> bool {
        self.weights.iter().all(|&(at, address)| args[at].address() == address)
    }
}

fn announce(key: Key, prepared: &Arc<Prepared>) {
    let mut alive = ALIVE.lock();
    // Sweeping only when the table would grow keeps the cost per entry constant.
    if alive.len() == alive.capacity() {
        alive.retain(|_, prepared| prepared.strong_count() > 0);
        let survivors = alive.len();
        alive.reserve(survivors);
    }
    alive.insert(key, Arc::downgrade(prepared));
}

/// Keeps what runs derived from their weights, such as packed matrices, until those weights change.
///
/// Make one for each cluster of each loaded model, and pass it to the runs of all its shapes. Equal
/// work on the same buffers is shared across the process.
#[derive(Default)]
pub struct PreparedWeights {
    /// By the address of the plan, which the binding's weak reference keeps from being reused.
    bindings: Mutex<FxHashMap<usize, Arc<Binding>>>,
    /// The one of those that each thread used last, which it finds with no shared lock.
    latest: Striped<Mutex<Option<Arc<Binding>>>>,
    changes_in_a_row: AtomicUsize,
}

impl PreparedWeights {
    /// Bounds the prepared weights of the whole process. Those past it are prepared on every run.
    pub fn set_process_limit(bytes: usize) {
        LIMIT_BYTES.store(bytes, Relaxed);
    }

    /// The size of what is kept besides the weights themselves.
    pub fn bytes(&self) -> usize {
        let bindings = self.bindings.lock();
        let mut seen = FxHashSet::default();
        let values = bindings.values().flat_map(|binding| &binding.values);
        values.filter(|it| seen.insert(it.value.address())).map(|it| it.added_bytes).sum()
    }

    /// Whether the weights changed before each of the last few runs. Such weights are better
    /// compiled as plain arguments.
    pub fn keeps_changing(&self) -> bool {
        self.changes_in_a_row.load(Relaxed) >= CHANGES_IN_A_ROW
    }

    /// Lets go of the weights and of all that was derived from them.
    pub fn clear(&self) {
        let mut bindings = self.bindings.lock();
        bindings.clear();
        self.forget_latest();
    }

    fn forget_latest(&self) {
        self.latest.iter().for_each(|latest| *latest.lock() = None);
    }

    /// The prepared values of `plan` for these arguments. Callers that race wait for the first.
    pub(super) fn bind(
        &self,
        plan: &Arc<WeightPlan>,
        args: &[Tensor],
        make: &mut Make<'_>,
    ) -> Result<Arc<Binding>, RunError> {
        // No safepoint may let a fork through while the bindings are locked.
        let _guard = crate::fork::guard();
        let serves =
            |it: &&Arc<Binding>| it.plan.as_ptr() == Arc::as_ptr(plan) && it.is_current(args);
        if let Some(binding) = self.latest.own().lock().as_ref().filter(serves) {
            return Ok(binding.clone());
        }
        let key = Arc::as_ptr(plan).addr();
        let mut bindings = self.bindings.lock();
        let earlier = bindings.get(&key);
        if let Some(binding) = earlier.filter(serves) {
            self.changes_in_a_row.store(0, Relaxed);
            *self.latest.own().lock() = Some(binding.clone());
            return Ok(binding.clone());
        }
        self.forget_latest();
        let changed = earlier.is_some();
        // The old bindings live until the new one is made, which takes over what is unchanged.
        let binding = Arc::new(Binding::new(plan, args, true, make)?);
        self.changes_in_a_row.fetch_add(changed.into(), Relaxed);
        bindings.retain(|_, other| !changed && other.plan.strong_count() > 0);
        if HELD_BYTES.load(Relaxed) <= LIMIT_BYTES.load(Relaxed) {
            bindings.insert(key, binding.clone());
        }
        Ok(binding)
    }
}
