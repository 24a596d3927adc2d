//! Tests of the runtime's public interface.

mod build_key;
mod executor;
mod fuzz;
mod launch;
mod loading;
#[path = "../../../graph/tests/graph/mutation.rs"]
mod mutation;
mod service;
mod settings;
mod sketch;
mod stream;
mod variables;
