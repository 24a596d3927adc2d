//! The value of a tensor attribute, and its conversion from and to a `TensorProto`.

use tensorlift_ir::{DType, Error, Result, Shape, Tensor, Type, require};

use crate::proto::TensorProto;
use crate::{DataType, PartialShape};

/// A constant as a file holds it. A few bytes may stand for a tensor larger than memory.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Literal {
    /// Every element is stored.
    Dense(Tensor),
    /// The last of a few stored elements repeats.
    Repeating {
        /// The whole tensor's type.
        ty: Type,
        /// A vector of its first elements; at least one.
        head: Tensor,
    },
    /// Byte strings. The last one repeats.
    Strings {
        /// The tensor's shape.
        shape: Shape,
        /// Its first elements.
        head: Vec<Vec<u8>>,
    },
}

impl Literal {
    /// Reads any of the encodings that TensorFlow writes.
    pub fn from_proto(proto: &TensorProto) -> Result<Self> {
        let declared = PartialShape::from(&proto.tensor_shape.clone().unwrap_or_default());
        let Some(shape) = declared.concrete() else {
            return Err(Error::Invalid(format!("a tensor cannot have the shape {declared}")));
        };
        let ty = match DataType::from_code(proto.dtype) {
            DataType::Tensor(dtype) => Type { dtype, shape }.checked()?,
            DataType::String => {
                let shape = Type { dtype: DType::U8, shape }.checked()?.shape;
                let head = match &proto.tensor_content[..] {
                    [] => proto.string_val.clone(),
                    packed => unpack_strings(packed, shape.iter().product(), 0)?,
                };
                return Ok(Self::Strings { shape, head });
            }
            other => return Err(Error::Unsupported(format!("a constant of {other}"))),
        };
        if ty.elements() == 0 {
            return Tensor::zeros(ty).map(Self::Dense);
        }
        if !proto.tensor_content.is_empty() {
            return Tensor::from_bytes(ty, &proto.tensor_content).map(Self::Dense);
        }
        let head = listed_values(proto, &ty)?;
        if head.elements() == ty.elements() {
            return head.reshaped(&ty.shape).map(Self::Dense);
        }
        Ok(Self::Repeating { ty, head })
    }

    /// The form that [`from_proto`](Self::from_proto) reads.
    pub fn to_proto(&self) -> TensorProto {
        let mut proto = TensorProto {
            dtype: self.data_type().code(),
            tensor_shape: Some((&PartialShape::from(self.shape())).into()),
            ..TensorProto::default()
        };
        match self {
            Self::Dense(tensor) => proto.tensor_content = tensor.bytes().to_vec().into(),
            Self::Repeating { head, .. } => list_values(head, &mut proto),
            Self::Strings { head, .. } => proto.string_val.clone_from(head),
        }
        proto
    }

    /// The type of the elements.
    pub fn data_type(&self) -> DataType {
        match self {
            Self::Dense(head) | Self::Repeating { head, .. } => head.dtype().into(),
            Self::Strings { .. } => DataType::String,
        }
    }

    /// The size of each axis.
    pub fn shape(&self) -> &[usize] {
        match self {
            Self::Dense(tensor) => tensor.shape(),
            Self::Repeating { ty: Type { shape, .. }, .. } | Self::Strings { shape, .. } => shape,
        }
    }

    /// Whether this is too large to be part of compiled code, and is passed to it as a weight.
    pub fn is_weight(&self) -> bool {
        /// Room for the shapes, axes and paddings of any real model.
        const MAX_INLINE_ELEMENTS: usize = 32;
        match self {
            Self::Repeating { head, .. } if head.elements() == 1 => false,
            Self::Strings { .. } => false,
            _ => self.shape().iter().product::<usize>() > MAX_INLINE_ELEMENTS,
        }
    }

    /// The tensor. A dense one is shared, and a repeating one is written out on each call.
    pub fn to_tensor(&self) -> Result<Tensor> {
        match self {
            Self::Dense(tensor) => Ok(tensor.clone()),
            Self::Repeating { ty, head } => {
                let stored = head.bytes();
                let fits = head.dtype() == ty.dtype && (1..=ty.bytes()).contains(&stored.len());
                require!(fits, "{} cannot start {ty}", head.ty());
                Tensor::filled_by(ty.clone(), |bytes| {
                    let (first, rest) = bytes.split_at_mut(stored.len());
                    first.copy_from_slice(stored);
                    let last = &stored[stored.len() - ty.dtype.size()..];
                    rest.chunks_exact_mut(last.len()).for_each(|next| next.copy_from_slice(last));
                })
            }
            Self::Strings { .. } => Err(Error::Unsupported("a tensor of strings".into())),
        }
    }
}

impl TensorProto {
    /// The type of a tensor of numbers, if a `tensor_content` of this length holds each of them.
    pub(crate) fn dense_type(&self, content_bytes: usize) -> Option<Type> {
        let shape = PartialShape::from(self.tensor_shape.as_ref()?).concrete()?;
        let ty = Type { dtype: DataType::from_code(self.dtype).dtype()?, shape }.checked().ok()?;
        (ty.bytes() == content_bytes).then_some(ty)
    }
}

/// Strings that are stored as all their lengths, `gap` other bytes, and then all their bytes.
pub(crate) fn unpack_strings(mut packed: &[u8], count: usize, gap: usize) -> Result<Vec<Vec<u8>>> {
    let damaged = || Error::Invalid("the lengths of the strings do not match their bytes".into());
    let lengths = (0..count).map(|_| prost::decode_length_delimiter(&mut packed));
    let lengths = lengths.collect::<Result<Vec<_>, _>>().map_err(|_| damaged())?;
    packed.split_off(..gap).ok_or_else(damaged)?;
    let strings = lengths.iter().map(|&length| packed.split_off(..length).map(<[u8]>::to_vec));
    strings.collect::<Option<_>>().filter(|_| packed.is_empty()).ok_or_else(damaged)
}

/// The vector in the field for `ty`'s dtype, cut to `ty`'s length. An empty field stands for a zero.
fn listed_values(proto: &TensorProto, ty: &Type) -> Result<Tensor> {
    use bytemuck::cast_slice;
    let size = ty.dtype.size();
    let low_bytes = |values: &[i32]| -> Vec<u8> {
        values.iter().flat_map(|value| value.to_le_bytes().into_iter().take(size)).collect()
    };
    let bytes: &[u8] = match ty.dtype {
        DType::Bool => cast_slice(&proto.bool_val),
        DType::I8 | DType::I16 | DType::U8 | DType::U16 => &low_bytes(&proto.int_val),
        DType::F16 | DType::BF16 => &low_bytes(&proto.half_val),
        DType::I32 => cast_slice(&proto.int_val),
        DType::I64 => cast_slice(&proto.int64_val),
        DType::U32 => cast_slice(&proto.uint32_val),
        DType::U64 => cast_slice(&proto.uint64_val),
        DType::F32 => cast_slice(&proto.float_val),
        DType::F64 => cast_slice(&proto.double_val),
        DType::C64 => cast_slice(&proto.scomplex_val),
        DType::C128 => cast_slice(&proto.dcomplex_val),
    };
    match (bytes.len() / size).min(ty.elements()) {
        0 => Tensor::zeros(Type::new(ty.dtype, &[1])),
        count => Tensor::from_bytes(Type::new(ty.dtype, &[count]), &bytes[..count * size]),
    }
}

/// The inverse of [`listed_values`].
fn list_values(head: &Tensor, proto: &mut TensorProto) {
    fn copied<T: bytemuck::Pod>(head: &Tensor) -> Vec<T> {
        bytemuck::cast_slice(head.bytes()).to_vec()
    }
    match head.dtype() {
        DType::Bool => proto.bool_val = head.bytes().iter().map(|&byte| byte != 0).collect(),
        DType::I8 | DType::I16 | DType::I32 | DType::U8 | DType::U16 => {
            proto.int_val = head.to_i64s().into_iter().flatten().map(|x| x as i32).collect();
        }
        DType::F16 | DType::BF16 => {
            proto.half_val = copied::<u16>(head).into_iter().map(i32::from).collect();
        }
        DType::I64 => proto.int64_val = copied(head),
        DType::U32 => proto.uint32_val = copied(head),
        DType::U64 => proto.uint64_val = copied(head),
        DType::F32 => proto.float_val = copied(head),
        DType::F64 => proto.double_val = copied(head),
        DType::C64 => proto.scomplex_val = copied(head),
        DType::C128 => proto.dcomplex_val = copied(head),
    }
}
