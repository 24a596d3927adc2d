//! A tensor list or TensorArray of fixed length, held as one tensor.

use tensorlift_ir::{Builder, DType, Error, Result, Size, Tensor, Value, require, same_sizes};

use super::Context;
use crate::list_rules::{check_dtype, check_shape, merged};

type PartialShape = crate::PartialShape<Size>;

/// Elements of one shape. Those that were never set are zeros.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Elements {
    pub dtype: DType,
    pub length: Size,
    /// What the graph has declared of an element's shape.
    pub declared: PartialShape,
    /// All elements along the first axis, once their shape is known.
    pub stacked: Option<Value>,
    /// Whether any element was set. Until then TensorFlow knows only the declared shape.
    pub any_set: Value,
}

impl Elements {
    pub fn new(
        b: &mut Builder,
        dtype: DType,
        length: Size,
        declared: PartialShape,
    ) -> Result<Self> {
        require!(length.at_least(0), "the length must not be negative, got {length}");
        let shape = declared.concrete();
        let any_set = flag(b, shape.is_some())?;
        let mut new = Self { dtype, length, declared, stacked: None, any_set };
        shape.map(|shape| new.stacked_as(b, &shape)).transpose()?;
        Ok(new)
    }

    pub fn values(&mut self) -> Vec<&mut Value> {
        self.stacked.iter_mut().chain([&mut self.any_set]).collect()
    }

    /// All elements, for a writer of elements of this shape.
    pub fn stacked_as(&mut self, b: &mut Builder, element: &[Size]) -> Result<Value> {
        check_shape(&self.declared, element)?;
        let shape = [&[self.length], element].concat();
        let stacked = match self.stacked {
            Some(stacked) => stacked,
            None => b.integer(self.dtype, 0).and_then(|zero| b.broadcast(zero, &shape))?,
        };
        if !same_sizes(&b.shape(stacked), &shape) {
            return Err(Error::Unsupported("elements of several shapes in one list".into()));
        }
        Ok(*self.stacked.insert(stacked))
    }

    /// All elements, for a reader that expects this dtype and shape.
    pub fn stacked(&self, b: &mut Builder, dtype: DType, expected: &PartialShape) -> Result<Value> {
        check_dtype(self.dtype, dtype)?;
        let told = merged(&self.declared, expected)?;
        if let Some(shape) = told.concrete() {
            return self.clone().stacked_as(b, &shape);
        }
        let message =
            format!("no element is set, and the element shape {told} is not fully defined");
        b.check(self.any_set, &message, &[])?;
        let stacked = self.stacked.filter(|&stacked| told.admits(&b.shape(stacked)[1..]));
        stacked.ok_or_else(|| Error::Unsupported(format!("elements not known to be {told}")))
    }

    /// The element of [`stacked`](Self::stacked) at a scalar index.
    pub fn get(&self, b: &mut Builder, stacked: Value, index: Value) -> Result<Value> {
        self.check_index(b, index)?;
        b.row(stacked, index)
    }

    pub fn set(&mut self, b: &mut Builder, index: Value, element: Value) -> Result<()> {
        check_dtype(self.dtype, b.dtype(element))?;
        let shape = b.shape(element);
        let stacked = self.stacked_as(b, &shape)?;
        self.check_index(b, index)?;
        self.stacked = Some(b.with_row(stacked, index, element)?);
        self.mark_set(b)
    }

    /// The elements of [`stacked`](Self::stacked) at a vector of indices.
    pub fn gather(&self, cx: &mut Context<'_>, stacked: Value, indices: Value) -> Result<Value> {
        if self.are_all_in_order(cx, indices)? {
            return Ok(stacked);
        }
        cx.gather_rows(stacked, indices)
    }

    /// Sets the elements at a vector of indices to the rows of `rows`.
    pub fn scatter(&mut self, cx: &mut Context<'_>, indices: Value, rows: Value) -> Result<()> {
        check_dtype(self.dtype, cx.dtype(rows))?;
        let (count, shape) = (cx.ty(indices).elements(), cx.shape(rows));
        require!(
            shape.first().is_some_and(|first| first.equals(count)),
            "{count} indices for {}",
            cx.ty(rows)
        );
        let stacked = self.stacked_as(cx, &shape[1..])?;
        self.stacked = Some(match self.are_all_in_order(cx, indices)? {
            true => rows,
            false => super::variables::scatter_rows(cx, None, stacked, indices, rows)?,
        });
        if count.equals(0) { Ok(()) } else { self.mark_set(cx) }
    }

    pub fn is_known_set(&self, b: &Builder) -> bool {
        b.as_constant(self.any_set).is_some_and(|known| known.bytes() != [0])
    }

    pub fn mark_set(&mut self, b: &mut Builder) -> Result<()> {
        if !self.is_known_set(b) {
            self.any_set = flag(b, true)?;
        }
        Ok(())
    }

    /// Checks a vector of indices, and tells whether it is known to be `0..length`.
    fn are_all_in_order(&self, cx: &mut Context<'_>, indices: Value) -> Result<bool> {
        require!(
            cx.ty(indices).rank() == 1,
            "the indices must be a vector, got {}",
            cx.ty(indices)
        );
        let known = cx.try_known(indices)?.map(|indices| indices.to_i64s()).transpose()?;
        if known.is_some_and(|known| {
            self.length.is(known.len() as i64) && known.iter().copied().eq(0..known.len() as i64)
        }) {
            return Ok(true);
        }
        self.check_indices(cx, indices).map(|()| false)
    }

    fn check_index(&self, b: &mut Builder, index: Value) -> Result<()> {
        require!(b.ty(index).rank() == 0, "the index must be a scalar, got {}", b.ty(index));
        self.check_indices(b, index)
    }

    fn check_indices(&self, b: &mut Builder, indices: Value) -> Result<()> {
        b.check_indices(indices, self.length, "index")
    }
}

/// A `Bool` scalar.
pub(super) fn flag(b: &mut Builder, value: bool) -> Result<Value> {
    b.constant(Tensor::from_bools(&[], &[value])?)
}
