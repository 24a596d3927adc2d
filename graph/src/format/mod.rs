//! The files that TensorFlow writes.

mod assets;
mod checkpoint;
mod export;
mod frozen;
mod import;
mod init;
mod model;
mod saved_model;
mod slice;
mod sorted_table;
mod text;
mod variables;
mod weights;
mod wire;

pub use assets::Assets;
pub use model::{Signature, StoredModel, TensorInfo};
pub use text::decode_text;
pub use variables::Variables;
pub use weights::Loader;
