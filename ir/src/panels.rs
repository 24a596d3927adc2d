//! The layout in which a GEMM reads its right side, and weights that are held in it.

use std::ops::Range;

use serde::{Deserialize, Serialize};

/// Consecutive row-major matrices in a tensor, laid out as `[matrices, panels, rows, width]`.
///
/// Each panel holds `width` columns, and the last is filled up with zeros.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Panels {
    /// The row-major position of the first element.
    pub start: usize,
    /// More than one if K is split.
    pub matrices: usize,
    /// Of each matrix.
    pub rows: usize,
    /// Of each matrix.
    pub columns: usize,
    /// The columns of a panel.
    pub width: usize,
}

impl Panels {
    /// The row-major positions that they hold.
    pub fn positions(&self) -> Range<usize> {
        self.start..self.start + self.matrices * self.rows * self.columns
    }

    /// The shape of the packed tensor.
    pub fn shape(&self) -> [usize; 4] {
        [self.matrices, self.columns.div_ceil(self.width), self.rows, self.width]
    }

    /// Cuts the packed tensor's bytes into bands of up to `rows` rows, in order.
    pub fn bands<'a>(&self, packed: &'a mut [u8], rows: usize) -> Vec<Band<'a>> {
        let size = packed.len() / self.shape().iter().product::<usize>();
        let (row_bytes, width_bytes) = (self.columns * size, self.width * size);
        let mut bands = Vec::new();
        for matrix in packed.chunks_mut(packed.len() / self.matrices) {
            let first = bands.len();
            let empty = || Band { row_bytes, width_bytes, panels: Vec::new() };
            bands.resize_with(first + self.rows.div_ceil(rows), empty);
            for panel in matrix.chunks_mut(self.rows * width_bytes) {
                let parts = panel.chunks_mut(rows * width_bytes);
                bands[first..].iter_mut().zip(parts).for_each(|(band, x)| band.panels.push(x));
            }
        }
        bands
    }

    /// Writes their part of a row-major tensor whose elements have this size.
    pub(crate) fn unpack(&self, packed: &[u8], size: usize, tensor: &mut [u8]) {
        let (row_bytes, width_bytes) = (self.columns * size, self.width * size);
        let matrices = tensor[self.start * size..].chunks_mut(self.rows * row_bytes);
        for (matrix, packed) in matrices.zip(packed.chunks(packed.len() / self.matrices)) {
            for (at, row) in matrix.chunks_mut(row_bytes).enumerate() {
                let panels = packed.chunks(self.rows * width_bytes);
                for (part, panel) in row.chunks_mut(width_bytes).zip(panels) {
                    part.copy_from_slice(&panel[at * width_bytes..][..part.len()]);
                }
            }
        }
    }
}

/// The same rows of each panel of a matrix, which one thread can fill.
pub struct Band<'a> {
    row_bytes: usize,
    width_bytes: usize,
    panels: Vec<&'a mut [u8]>,
}

impl Band<'_> {
    /// The size of a row before packing.
    pub fn row_bytes(&self) -> usize {
        self.row_bytes
    }

    /// How many rows it has.
    pub fn rows(&self) -> usize {
        self.panels[0].len() / self.width_bytes
    }

    /// Packs whole rows, of which the first is the band's row `first`.
    pub fn pack(&mut self, first: usize, rows: &[u8]) {
        let Self { row_bytes, width_bytes, .. } = *self;
        for (panel, start) in self.panels.iter_mut().zip((0..row_bytes).step_by(width_bytes)) {
            let used = width_bytes.min(row_bytes - start);
            let targets = panel[first * width_bytes..].chunks_exact_mut(width_bytes);
            for (target, row) in targets.zip(rows.chunks_exact(row_bytes)) {
                if used < width_bytes {
                    target.fill(0);
                }
                target[..used].copy_from_slice(&row[start..][..used]);
            }
        }
    }
}
