//! Dense row-major tensors that share their memory.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use half::{bf16, f16};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_bytes::{ByteBuf, Bytes};

use crate::storage::Storage;
use crate::{DType, Element, Error, Panels, Result, Type, require};

/// A dense row-major array. Clones share the memory, and shared memory is never written.
///
/// The data is aligned for its element type. Equality and hashing go by type and bytes.
#[derive(Clone)]
pub struct Tensor {
    ty: Type,
    storage: Arc<Storage>,
}

impl Tensor {
    /// A tensor of zeros.
    pub fn zeros(ty: Type) -> Result<Self> {
        Self::filled_by(ty, |bytes| bytes.fill(0))
    }

    /// A tensor whose bytes `fill` writes. They hold arbitrary values before.
    pub fn filled_by(ty: Type, fill: impl FnOnce(&mut [u8])) -> Result<Self> {
        let ty = ty.checked()?;
        let mut storage = Storage::new(ty.bytes())?;
        fill(storage.bytes_mut().unwrap_or_default());
        Ok(Self { ty, storage: Arc::new(storage) })
    }

    /// A copy of `bytes`, which are in native byte order.
    pub fn from_bytes(ty: Type, bytes: &[u8]) -> Result<Self> {
        let ty = ty.checked()?;
        require!(ty.bytes() == bytes.len(), "{ty} has {} bytes, not {}", ty.bytes(), bytes.len());
        Self::filled_by(ty, |target| target.copy_from_slice(bytes))
    }

    /// A copy of `values`.
    pub fn from_slice<T: Element>(shape: &[usize], values: &[T]) -> Result<Self> {
        Self::from_bytes(Type::new(T::DTYPE, shape), bytemuck::cast_slice(values))
    }

    /// A `Bool` tensor.
    pub fn from_bools(shape: &[usize], values: &[bool]) -> Result<Self> {
        Self::from_bytes(Type::new(DType::Bool, shape), bytemuck::cast_slice(values))
    }

    /// A tensor of rank 0.
    pub fn scalar<T: Element>(value: T) -> Self {
        Self::from_slice(&[], &[value]).expect("one element fits a scalar")
    }

    /// A weight that is held as these packed parts, which cover it in order. Its row-major bytes take
    /// no memory until something asks for them.
    pub fn in_panels(ty: Type, parts: Vec<(Panels, Self)>) -> Result<Self> {
        let (ty, mut end) = (ty.checked()?, 0);
        for (panels, part) in &parts {
            let is_next = panels.start == end && panels.width > 0 && part.elements() > 0;
            let fits = is_next && part.ty == Type::new(ty.dtype, &panels.shape());
            require!(fits, "{} is not {panels:?} of {ty}", part.ty);
            end = panels.positions().end;
        }
        require!(end == ty.elements() && end > 0, "panels of {end} elements are not {ty}");
        Ok(Self { storage: Arc::new(Storage::in_panels(ty.bytes(), parts)?), ty })
    }

    /// A tensor over another library's memory, copied only if it is empty or misaligned.
    ///
    /// # Safety
    ///
    /// `ty.bytes()` bytes at `data` stay valid and unchanged while `lender` lives.
    #[allow(unsafe_code)]
    pub unsafe fn lent(ty: Type, data: *const u8, lender: Box<dyn Send + Sync>) -> Result<Self> {
        // SAFETY: as the caller promises, and the bytes are never written.
        unsafe { Self::over(ty, data.cast_mut(), lender, false) }
    }

    /// As [`lent`](Self::lent), but the tensor's only holder may write to that memory.
    ///
    /// # Safety
    ///
    /// As for `lent`, and the memory is writable. Nothing else reads it during such a write.
    #[allow(unsafe_code)]
    pub unsafe fn lent_mut(ty: Type, data: *mut u8, lender: Box<dyn Send + Sync>) -> Result<Self> {
        // SAFETY: as the caller promises.
        unsafe { Self::over(ty, data, lender, true) }
    }

    #[allow(unsafe_code)]
    unsafe fn over(
        ty: Type,
        data: *mut u8,
        lender: Box<dyn Send + Sync>,
        is_writable: bool,
    ) -> Result<Self> {
        let ty = ty.checked()?;
        if ty.elements() == 0 {
            return Self::zeros(ty);
        }
        // SAFETY: the caller vouches for the bytes, and there is at least one, so `data` is not null.
        let storage = unsafe { Storage::lent(data, ty.bytes(), lender, is_writable) };
        if data.addr().is_multiple_of(ty.dtype.size()) {
            Ok(Self { ty, storage: Arc::new(storage) })
        } else {
            Self::from_bytes(ty, storage.bytes())
        }
    }

    /// The dtype and shape.
    pub fn ty(&self) -> &Type {
        &self.ty
    }

    /// The type of each element.
    pub fn dtype(&self) -> DType {
        self.ty.dtype
    }

    /// The size of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.ty.shape
    }

    /// The number of elements.
    pub fn elements(&self) -> usize {
        self.ty.elements()
    }

    /// Identifies the contents for as long as a clone is held.
    pub fn address(&self) -> usize {
        self.storage.address()
    }

    /// This part of it, if it is held [in these panels](Self::in_panels).
    pub fn packed(&self, panels: &Panels) -> Option<&Self> {
        self.storage.panels().iter().find(|part| part.0 == *panels).map(|part| &part.1)
    }

    /// Whether it is held in panels, and nothing has asked for its row-major bytes.
    pub fn is_only_packed(&self) -> bool {
        self.storage.is_only_packed()
    }

    /// The start of the data.
    pub fn as_ptr(&self) -> *const u8 {
        self.storage.as_ptr()
    }

    /// The data.
    pub fn bytes(&self) -> &[u8] {
        self.storage.bytes()
    }

    /// The data, if nothing else holds it and it is not lent.
    pub fn bytes_mut(&mut self) -> Option<&mut [u8]> {
        Arc::get_mut(&mut self.storage)?.bytes_mut()
    }

    /// The elements, if they are of type `T`. Those of a `Bool` tensor are `u8`.
    pub fn as_slice<T: Element>(&self) -> Result<&[T]> {
        let stored = if self.dtype() == DType::Bool { DType::U8 } else { self.dtype() };
        require!(stored == T::DTYPE, "expected {}, got {}", T::DTYPE, self.ty);
        Ok(bytemuck::cast_slice(self.bytes()))
    }

    /// The same memory under another shape.
    pub fn reshaped(&self, shape: &[usize]) -> Result<Self> {
        let ty = Type::new(self.dtype(), shape).checked()?;
        require!(ty.elements() == self.elements(), "cannot reshape {} to {shape:?}", self.ty);
        Ok(Self { ty, storage: self.storage.clone() })
    }

    /// The tensor whose bytes start at `offset` among these. It takes over memory that is not shared.
    pub fn into_part(mut self, offset: usize, ty: Type) -> Result<Self> {
        let ty = ty.checked()?;
        let part = offset..offset.saturating_add(ty.bytes());
        require!(part.end <= self.bytes().len(), "{} has no bytes {part:?}", self.ty);
        match Arc::get_mut(&mut self.storage).is_some_and(|it| it.try_keep(part.clone())) {
            true => Ok(Self { ty, storage: self.storage }),
            false => Self::from_bytes(ty, &self.bytes()[part]),
        }
    }

    /// The elements of an integer or `Bool` tensor. `U64` values wrap.
    pub fn to_i64s(&self) -> Result<Vec<i64>> {
        match self.dtype() {
            DType::Bool => self.converted(|x: u8| i64::from(x != 0)),
            DType::I8 => self.converted(|x: i8| x.into()),
            DType::I16 => self.converted(|x: i16| x.into()),
            DType::I32 => self.converted(|x: i32| x.into()),
            DType::I64 => self.converted(|x: i64| x),
            DType::U8 => self.converted(|x: u8| x.into()),
            DType::U16 => self.converted(|x: u16| x.into()),
            DType::U32 => self.converted(|x: u32| x.into()),
            DType::U64 => self.converted(u64::cast_signed),
            _ => Err(Error::Invalid(format!("expected integers, got {}", self.ty))),
        }
    }

    /// The elements of a tensor that is not complex.
    pub fn to_f64s(&self) -> Result<Vec<f64>> {
        match self.dtype() {
            DType::F16 => self.converted(f16::to_f64),
            DType::BF16 => self.converted(bf16::to_f64),
            DType::F32 => self.converted(|x: f32| x.into()),
            DType::F64 => self.converted(|x: f64| x),
            DType::U64 => self.converted(|x: u64| x as f64),
            _ => Ok(self.to_i64s()?.into_iter().map(|x| x as f64).collect()),
        }
    }

    /// The element at a row-major position as text, or `?` if there is none.
    pub fn element_text(&self, index: usize) -> String {
        match self.dtype() {
            DType::Bool => self.text(index, |x: u8| x != 0),
            DType::I8 => self.text(index, |x: i8| x),
            DType::I16 => self.text(index, |x: i16| x),
            DType::I32 => self.text(index, |x: i32| x),
            DType::I64 => self.text(index, |x: i64| x),
            DType::U8 => self.text(index, |x: u8| x),
            DType::U16 => self.text(index, |x: u16| x),
            DType::U32 => self.text(index, |x: u32| x),
            DType::U64 => self.text(index, |x: u64| x),
            DType::F16 => self.text(index, f16::to_f32),
            DType::BF16 => self.text(index, bf16::to_f32),
            DType::F32 => self.text(index, |x: f32| x),
            DType::F64 => self.text(index, |x: f64| x),
            DType::C64 => self.text(index, |x: [f32; 2]| x),
            DType::C128 => self.text(index, |x: [f64; 2]| x),
        }
    }

    fn converted<T: Element, U>(&self, convert: impl Fn(T) -> U) -> Result<Vec<U>> {
        let mut values = Vec::new();
        values
            .try_reserve_exact(self.elements())
            .map_err(|_| Error::TooLarge(format!("no memory to convert {}", self.ty)))?;
        values.extend(bytemuck::cast_slice(self.bytes()).iter().map(|&x| convert(x)));
        Ok(values)
    }

    fn text<T: Element, U: fmt::Debug>(&self, index: usize, convert: impl Fn(T) -> U) -> String {
        let element = bytemuck::cast_slice(self.bytes()).get(index);
        element.map_or("?".into(), |&x| format!("{:?}", convert(x)))
    }
}

impl PartialEq for Tensor {
    fn eq(&self, other: &Self) -> bool {
        self.ty == other.ty && (self.address() == other.address() || self.bytes() == other.bytes())
    }
}

impl Eq for Tensor {}

impl Hash for Tensor {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.ty.hash(state);
        self.bytes().hash(state);
    }
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN: usize = 8;
        let shown: Vec<_> = (0..self.elements().min(SHOWN)).map(|i| self.element_text(i)).collect();
        let more = if self.elements() > SHOWN { ", ..." } else { "" };
        write!(f, "{} {{{}{more}}}", self.ty, shown.join(", "))
    }
}

impl Serialize for Tensor {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        (&self.ty, Bytes::new(self.bytes())).serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Tensor {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let (ty, bytes) = <(Type, ByteBuf)>::deserialize(deserializer)?;
        Self::from_bytes(ty, &bytes).map_err(serde::de::Error::custom)
    }
}
