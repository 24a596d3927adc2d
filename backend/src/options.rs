//! What steers a compile, and how one fails.

use serde::{Deserialize, Serialize};
use tensorlift_ir::{Panels, Type};

use crate::passes::{Config, Pass, Precision, expected_panels};
use crate::target::{Isa, Target};

/// Everything besides the program that compiled code depends on.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Options {
    /// The instruction set.
    pub isa: Isa,
    /// Passes to leave out.
    pub disabled_passes: Vec<Pass>,
    /// Whether products may round their operands.
    pub precision: Precision,
}

impl Options {
    /// How to hold a matrix or a filter that only products read, as their right side, so that no run
    /// has to pack it. No panels mean row-major.
    pub fn panels_for(&self, weight: &Type) -> Vec<Panels> {
        expected_panels(weight, &self.config())
    }

    pub(crate) fn config(&self) -> Config {
        let target = Target::new(self.isa, !self.disabled_passes.contains(&Pass::Vectorize));
        Config { target, disabled: self.disabled_passes.clone(), precision: self.precision }
    }
}

impl Default for Options {
    fn default() -> Self {
        Self { isa: Isa::best(), disabled_passes: Vec::new(), precision: Precision::F32 }
    }
}

/// Receives the compiler's intermediate forms as text.
pub trait Dump {
    /// Offers the form after the pass or stage with this name. The text is made only if `text` is
    /// called.
    fn offer(&mut self, stage: &str, text: &dyn Fn() -> String);
}

/// Why a program has no compiled code.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum CompileError {
    /// The program is past a limit, or asks for something that is not handled.
    #[error(transparent)]
    Program(#[from] tensorlift_ir::Error),
    /// The options name an instruction set that this CPU lacks.
    #[error("this CPU cannot run {0} code")]
    IsaUnavailable(Isa),
    /// A fault in tensorlift itself, or executable memory that the system refused.
    #[error("internal compiler error: {0}")]
    Internal(String),
}
