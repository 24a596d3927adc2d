//! The figures that the cache keeps. They are stored as JSON, so fields may be added but not changed.

use std::collections::{BTreeMap, VecDeque};
use std::ops::AddAssign;

use serde::{Deserialize, Serialize};

/// How many of a cluster's latest compiles are kept one by one.
const KEPT_COMPILATIONS: usize = 64;

/// How many reasons for falling back a cluster keeps apart.
const KEPT_REASONS: usize = 16;

/// What happened to one cluster, or to all.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Counters {
    /// Runs of compiled code.
    pub launches: u64,
    /// The time that they took.
    pub launch_ms: f64,
    /// Runs of a cluster by other means.
    pub fallbacks: u64,
    /// The time that they took.
    pub fallback_ms: f64,
    /// Signatures compiled.
    pub compilations: u64,
    /// Signatures that could not be compiled.
    pub failed_compilations: u64,
    /// The time that compiles took, failed ones included.
    pub compile_ms: f64,
    /// Look-ups served from memory, or by a compile that another caller had begun.
    pub memory_hits: u64,
    /// Look-ups served from disk.
    pub disk_hits: u64,
    /// Entries dropped from memory.
    pub evictions: u64,
    /// Dropped entries that had to be loaded or compiled again.
    pub refills: u64,
    /// Entries held now.
    pub entries: u64,
    /// Their size.
    pub bytes: u64,
}

impl AddAssign for Counters {
    fn add_assign(&mut self, other: Self) {
        self.launch_ms += other.launch_ms;
        self.fallback_ms += other.fallback_ms;
        self.compile_ms += other.compile_ms;
        for (count, more) in [
            (&mut self.launches, other.launches),
            (&mut self.fallbacks, other.fallbacks),
            (&mut self.compilations, other.compilations),
            (&mut self.failed_compilations, other.failed_compilations),
            (&mut self.memory_hits, other.memory_hits),
            (&mut self.disk_hits, other.disk_hits),
            (&mut self.evictions, other.evictions),
            (&mut self.refills, other.refills),
            (&mut self.entries, other.entries),
            (&mut self.bytes, other.bytes),
        ] {
            *count = count.saturating_add(more);
        }
    }
}

/// Why a compile was needed. Where several things changed, the one listed first counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    /// The cluster had not run before.
    First,
    /// An argument has another dtype.
    Dtype,
    /// An argument has another shape.
    Shape,
    /// A value that is needed at compile time is another.
    Constant,
    /// An argument is of another kind: a variable was initialised, or a weight keeps changing or is now packed.
    Kind,
    /// The signature was compiled before, and dropped.
    Evicted,
    /// A symbolic size lies outside what the earlier code assumed.
    Guard,
    /// One value of the symbolic sizes has run so often that it gets code of its own.
    Hot,
}

/// One compile.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Compilation {
    /// How long it took.
    pub ms: f64,
    /// Why it was needed.
    pub cause: Cause,
    /// The same in words, such as `ids: int32[1,37] -> int32[1,41]`.
    pub why: String,
    /// Why it failed, if it did.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

/// What happened to one cluster. Clusters that differ only in names count as one.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ClusterStatistics {
    /// The start of the digest of its contents and options, the same in every process.
    pub id: String,
    /// What people call it.
    pub label: String,
    /// The number of graph nodes in it.
    pub nodes: usize,
    /// Its counts and times.
    #[serde(flatten)]
    pub counters: Counters,
    /// The most that one of its sites held in prepared weights.
    pub weight_bytes: u64,
    /// All its compiles, by cause.
    pub causes: BTreeMap<Cause, u64>,
    /// Its latest compiles, oldest first.
    pub latest_compilations: VecDeque<Compilation>,
    /// All its fallbacks, by reason.
    pub fallback_reasons: BTreeMap<String, u64>,
}

impl ClusterStatistics {
    /// Adds what a later process saw of the same cluster. Sizes become the larger of the two.
    pub fn merge(&mut self, later: &Self) {
        let Counters { entries, bytes, .. } = self.counters;
        self.counters += later.counters;
        self.counters.entries = entries.max(later.counters.entries);
        self.counters.bytes = bytes.max(later.counters.bytes);
        self.weight_bytes = self.weight_bytes.max(later.weight_bytes);
        for (&cause, count) in &later.causes {
            *self.causes.entry(cause).or_default() += count;
        }
        later.latest_compilations.iter().for_each(|compilation| self.keep(compilation.clone()));
        for (reason, &count) in &later.fallback_reasons {
            self.add_reason(reason, count);
        }
    }

    pub(crate) fn add_compilation(&mut self, compilation: Compilation) {
        match compilation.error {
            None => self.counters.compilations += 1,
            Some(_) => self.counters.failed_compilations += 1,
        }
        self.counters.compile_ms += compilation.ms;
        *self.causes.entry(compilation.cause).or_default() += 1;
        self.keep(compilation);
    }

    pub(crate) fn add_fallback(&mut self, reason: &str, ms: f64) {
        self.counters.fallbacks += 1;
        self.counters.fallback_ms += ms;
        self.add_reason(reason, 1);
    }

    fn keep(&mut self, compilation: Compilation) {
        if self.latest_compilations.len() >= KEPT_COMPILATIONS {
            self.latest_compilations.pop_front();
        }
        self.latest_compilations.push_back(compilation);
    }

    fn add_reason(&mut self, reason: &str, count: u64) {
        if let Some(known) = self.fallback_reasons.get_mut(reason) {
            *known += count;
        } else {
            let has_room = self.fallback_reasons.len() < KEPT_REASONS;
            let reason = if has_room { reason } else { "other reasons" };
            *self.fallback_reasons.entry(reason.into()).or_default() += count;
        }
    }
}

/// All that one cache has counted.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Statistics {
    /// The sums over all clusters, also those that are no longer listed.
    #[serde(flatten)]
    pub totals: Counters,
    /// The bound on entries in memory.
    pub max_entries: usize,
    /// The bound on their size.
    pub max_bytes: usize,
    /// The clusters that were looked up or fell back, oldest first.
    pub per_cluster: Vec<ClusterStatistics>,
}
