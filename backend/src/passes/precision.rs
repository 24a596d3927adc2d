//! Rounds the operands of float32 products to bfloat16, if the settings allow it and the CPU gains.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tensorlift_ir::{Builder, DType, Op, Program, Result, Value};

use super::Config;
use super::rewrite::{map_nested, rewrite, under_views};
use crate::target::Extension;

/// What the operands of float32 matrix products and convolutions are rounded to. Sums stay float32.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Precision {
    /// Nothing is rounded.
    #[default]
    F32,
    /// To bfloat16, on a CPU with AVX-512 BF16. Elsewhere nothing is rounded.
    Bf16,
}

impl Config {
    pub(super) fn rounds_operands(&self) -> bool {
        self.precision == Precision::Bf16 && self.target.has(Extension::Bf16)
    }
}

pub(super) fn round_operands(program: &Program, config: &Config) -> Result<Program> {
    if !config.rounds_operands() {
        return Ok(program.clone());
    }
    rewrite(program, |b, old, operands| {
        let op = map_nested(&program[old].op, |nested| round_operands(nested, config))?;
        // Only a GEMM gains, which takes several terms and several columns.
        let is_gemm = |&right: &Value| {
            b.dtype(right) == DType::F32
                && b.shape(right).iter().rev().take(2).all(|it| !it.equals(1))
        };
        match (&op, operands) {
            (Op::Dot | Op::Conv(_), &[left, right]) if is_gemm(&right) => {
                let operands = [rounded(b, left)?, rounded(b, right)?];
                b.push(op, &operands)
            }
            _ => b.push(op, operands),
        }
    })
}

/// Rounds each element once, however often a view repeats it.
fn rounded(b: &mut Builder, x: Value) -> Result<Value> {
    let (source, views) = under_views(b, x, Op::is_view);
    let narrow = b.cast(source, DType::BF16)?;
    let wide = b.cast(narrow, DType::F32)?;
    views.into_iter().try_fold(wide, |x, view| b.push(view, &[x]))
}
