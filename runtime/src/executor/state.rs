//! What a loaded model remembers from run to run: its variables, tables and random generators.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;
use tensorlift_arrays::Strings;
use tensorlift_graph::{Assets, Variables};
use tensorlift_ir::{self as ir, Tensor};

use super::kernels::Table;
use crate::{Result, Variable};

/// A value that is cheap to clone, and can return to what it was after loading.
#[derive(Default)]
pub(crate) struct Resettable<T> {
    current: Mutex<T>,
    loaded: Mutex<T>,
}

pub(crate) type StringVariable = Resettable<Option<Strings>>;

impl<T: Clone> Resettable<T> {
    pub fn new(value: T) -> Self {
        Self { current: value.clone().into(), loaded: value.into() }
    }

    pub fn get(&self) -> T {
        self.current.lock().clone()
    }

    pub fn update(&self, change: impl FnOnce(&mut T)) {
        change(&mut self.current.lock());
    }

    fn mark_loaded(&self) {
        *self.loaded.lock() = self.get();
    }

    fn reset(&self) {
        let loaded = self.loaded.lock().clone();
        *self.current.lock() = loaded;
    }
}

pub(crate) struct State {
    pub saved: Variables,
    assets: Assets,
    tables: Mutex<BTreeMap<String, Arc<Table>>>,
    string_variables: Mutex<BTreeMap<String, Arc<StringVariable>>>,
    variables: Mutex<BTreeMap<String, Arc<Variable>>>,
    /// For each random node, how much of its sequence has been used.
    positions: Mutex<BTreeMap<String, Arc<AtomicU64>>>,
}

impl State {
    pub fn new(saved: Variables, assets: Assets) -> Self {
        let (tables, string_variables, variables, positions) = Default::default();
        Self { saved, assets, tables, string_variables, variables, positions }
    }

    pub fn read_asset(&self, path: &[u8]) -> ir::Result<Vec<u8>> {
        let blame = |why| ir::Error::Invalid(format!("{}: {why}", String::from_utf8_lossy(path)));
        self.assets.read(path).map_err(blame)
    }

    /// The table of this name, which `new` makes at its first use.
    pub fn table(&self, name: &str, new: impl Fn() -> ir::Result<Table>) -> ir::Result<Arc<Table>> {
        let mut tables = self.tables.lock();
        match tables.get(name) {
            Some(table) => Ok(table.clone()),
            None => Ok(tables.entry(name.into()).or_insert(new()?.into()).clone()),
        }
    }

    pub fn string_variable(&self, name: &str) -> Arc<StringVariable> {
        self.string_variables.lock().entry(name.into()).or_default().clone()
    }

    /// Makes the present tables and variables of strings those that a restart returns to.
    pub fn mark_loaded(&self) {
        self.tables.lock().values().for_each(|table| table.entries.mark_loaded());
        self.string_variables.lock().values().for_each(|variable| variable.mark_loaded());
    }

    /// The variable of this name. It starts with its saved value, or else empty.
    pub fn variable(&self, name: &str) -> Result<Arc<Variable>> {
        let mut variables = self.variables.lock();
        if !variables.contains_key(name) {
            variables.insert(name.into(), Variable::new(name, self.saved.read(name)?).into());
        }
        Ok(variables[name].clone())
    }

    /// Gives variables that are not yet in use their first values.
    pub fn restore(&self, values: BTreeMap<String, Option<Tensor>>) {
        let variable =
            |(name, value): (String, _)| (name.clone(), Variable::new(&name, value).into());
        self.variables.lock().extend(values.into_iter().map(variable));
    }

    /// The variables that have a saved value or have been used.
    pub fn variable_names(&self) -> BTreeSet<String> {
        self.saved.keys().map(String::from).chain(self.variables.lock().keys().cloned()).collect()
    }

    pub fn random_position(&self, node: &str) -> Arc<AtomicU64> {
        self.positions.lock().entry(node.into()).or_default().clone()
    }

    /// Gives every variable the value that it started with, and restarts every sequence.
    pub fn reset(&self) -> Result<()> {
        self.restart(|name| Ok(self.saved.read(name)?))
    }

    /// Restarts every sequence and table, and gives each variable that is in use the value for its name.
    pub fn restart(&self, value_of: impl Fn(&str) -> Result<Option<Tensor>>) -> Result<()> {
        self.positions.lock().values().for_each(|position| position.store(0, Relaxed));
        self.tables.lock().values().for_each(|table| table.entries.reset());
        self.string_variables.lock().values().for_each(|variable| variable.reset());
        for (name, variable) in self.variables.lock().iter() {
            *variable.lock() = value_of(name)?;
        }
        Ok(())
    }
}
