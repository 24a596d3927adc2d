//! Builds well-typed programs, and folds small constants on the way.

use std::ops::Index;

use crate::typing::infer;
use crate::{
    Alias, BinaryOp, CompareOp, DType, Error, Instr, LibraryOp, Op, Origin, Padding, Param,
    Program, ReduceOp, Result, ScalarOp, Size, Sizes, Tensor, Type, UnaryOp, Value, require,
};

/// A program under construction.
#[derive(Default)]
pub struct Builder {
    program: Program,
    pub(crate) origin: Origin,
}

impl Builder {
    /// An empty program.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the origin of the instructions that follow.
    pub fn set_origin(&mut self, origin: Origin) {
        self.origin = origin;
    }

    /// Adds the next parameter.
    pub fn param(&mut self, param: Param) -> Result<Value> {
        let ty = param.ty.clone().checked()?;
        self.program.params.push(param);
        Ok(self.append(Op::Param(self.program.params.len() - 1), &[], ty))
    }

    /// Adds an instruction, or its value if that is small and its operands are constants.
    pub fn push(&mut self, op: Op, operands: &[Value]) -> Result<Value> {
        let ty = match (&op, operands) {
            (&Op::Result(index), &[source]) => {
                let ty = self[source].op.result_types().into_iter().nth(index);
                ty.ok_or_else(|| Error::Invalid(format!("there is no result {index}")))?
            }
            _ => infer(&op, &operands.iter().map(|&x| self.ty(x)).collect::<Vec<_>>())?,
        };
        if let &[x] = operands
            && *self.ty(x) == ty
            && changes_only_type(&op)
        {
            return Ok(x);
        }
        Ok(match self.fold(&op, operands, &ty)? {
            Some(constant) => self.append(constant, &[], ty),
            None => self.append(op, operands, ty),
        })
    }

    /// Ends the program.
    pub fn finish(self, results: &[Value]) -> Program {
        Program { results: results.to_vec(), ..self.program }
    }

    /// Ends the program, and lets some results overwrite arguments. Pairs whose types differ are
    /// dropped, as is any later pair with the same parameter or result.
    pub fn finish_with_aliases(self, results: &[Value], aliases: &[Alias]) -> Program {
        let mut program = self.finish(results);
        for &alias in aliases {
            let param = program.params.get(alias.param).map(|param| &param.ty);
            let result = results.get(alias.result).map(|&result| &program[result].ty);
            let taken = |other: &Alias| other.param == alias.param || other.result == alias.result;
            if param.is_some() && param == result && !program.aliases.iter().any(taken) {
                program.aliases.push(alias);
            }
        }
        program
    }

    /// The instructions so far.
    pub fn instrs(&self) -> &[Instr] {
        self.program.instrs()
    }

    /// The type of a value.
    pub fn ty(&self, value: Value) -> &Type<Size> {
        &self[value].ty
    }

    /// The dtype of a value.
    pub fn dtype(&self, value: Value) -> DType {
        self.ty(value).dtype
    }

    /// The shape of a value.
    pub fn shape(&self, value: Value) -> Sizes {
        self.ty(value).shape.clone()
    }

    /// The shape of a value, which the code is thereby specialised on.
    pub fn exact_shape(&self, value: Value) -> crate::Shape {
        self.ty(value).exact().shape
    }

    /// The contents of a value, if it is a constant instruction.
    pub fn as_constant(&self, value: Value) -> Option<&Tensor> {
        match &self[value].op {
            Op::Const(tensor) => Some(tensor),
            _ => None,
        }
    }

    fn append(&mut self, op: Op, operands: &[Value], ty: Type<Size>) -> Value {
        let instr = Instr { op, operands: operands.into(), ty, origin: self.origin };
        self.program.instrs.push(instr);
        Value(self.program.instrs.len() as u32 - 1)
    }
}

/// Whether an op with one operand does nothing when the result has the operand's type.
fn changes_only_type(op: &Op) -> bool {
    match op {
        Op::Reshape(_) | Op::Broadcast(_) | Op::Concat(_) | Op::Reduce(..) => true,
        Op::Map(ScalarOp::Cast(_) | ScalarOp::Bitcast(_)) => true,
        Op::Transpose(order) => order.is_sorted(),
        Op::Slice { steps, .. } => steps.iter().all(|&step| step == 1),
        _ => false,
    }
}

impl Index<Value> for Builder {
    type Output = Instr;

    fn index(&self, value: Value) -> &Instr {
        &self.program[value]
    }
}

/// Shorthands for [`push`](Self::push). Those for `Map` broadcast their operands as NumPy does.
impl Builder {
    /// A constant.
    pub fn constant(&mut self, tensor: Tensor) -> Result<Value> {
        self.push(Op::Const(tensor), &[])
    }

    /// A scalar constant: `value` cast to `dtype`.
    pub fn float(&mut self, dtype: DType, value: f64) -> Result<Value> {
        let exact = self.constant(Tensor::scalar(value))?;
        self.cast(exact, dtype)
    }

    /// A scalar constant: `value` cast to `dtype`.
    pub fn integer(&mut self, dtype: DType, value: i64) -> Result<Value> {
        let exact = self.constant(Tensor::scalar(value))?;
        self.cast(exact, dtype)
    }

    /// A scalar: `size` cast to `dtype`.
    pub fn size(&mut self, dtype: DType, size: Size) -> Result<Value> {
        let exact = self.push(Op::integers(Type::new(DType::I64, &[]), vec![size])?, &[])?;
        self.cast(exact, dtype)
    }

    /// [`Op::Map`].
    pub fn map(&mut self, op: ScalarOp, operands: &[Value]) -> Result<Value> {
        let mut shape = Sizes::new();
        for &operand in operands {
            shape = Self::common_shape(&shape, &self.ty(operand).shape)?;
        }
        let operands = operands.iter().map(|&x| self.broadcast(x, &shape));
        let operands = operands.collect::<Result<Vec<_>>>()?;
        self.push(Op::Map(op), &operands)
    }

    /// The shape that two shapes broadcast to.
    pub fn common_shape(a: &[Size], b: &[Size]) -> Result<Sizes> {
        let (long, short) = if a.len() < b.len() { (b, a) } else { (a, b) };
        let mut shape = Sizes::from(long);
        for (size, &other) in shape.iter_mut().rev().zip(short.iter().rev()) {
            let incompatible = || Error::Invalid(format!("incompatible shapes: {a:?} vs. {b:?}"));
            *size = size.common(other).ok_or_else(incompatible)?;
        }
        Ok(shape)
    }

    /// [`ScalarOp::Unary`].
    pub fn unary(&mut self, op: UnaryOp, x: Value) -> Result<Value> {
        self.map(ScalarOp::Unary(op), &[x])
    }

    /// [`ScalarOp::Binary`].
    pub fn binary(&mut self, op: BinaryOp, x: Value, y: Value) -> Result<Value> {
        self.map(ScalarOp::Binary(op), &[x, y])
    }

    /// [`ScalarOp::Compare`].
    pub fn compare(&mut self, op: CompareOp, x: Value, y: Value) -> Result<Value> {
        self.map(ScalarOp::Compare(op), &[x, y])
    }

    /// [`ScalarOp::Select`].
    pub fn select(&mut self, choice: Value, then: Value, otherwise: Value) -> Result<Value> {
        self.map(ScalarOp::Select, &[choice, then, otherwise])
    }

    /// [`ScalarOp::Cast`].
    pub fn cast(&mut self, x: Value, dtype: DType) -> Result<Value> {
        self.map(ScalarOp::Cast(dtype), &[x])
    }

    /// [`Op::Reshape`].
    pub fn reshape(&mut self, x: Value, shape: &[impl Copy + Into<Size>]) -> Result<Value> {
        self.push(Op::Reshape(shape.iter().map(|&size| size.into()).collect()), &[x])
    }

    /// [`Op::Reshape`] to rank 0.
    pub fn scalar(&mut self, x: Value) -> Result<Value> {
        self.push(Op::Reshape(Sizes::new()), &[x])
    }

    /// [`Op::Broadcast`], after adding leading axes as NumPy does.
    pub fn broadcast(&mut self, x: Value, shape: &[impl Copy + Into<Size>]) -> Result<Value> {
        let mut ranked = self.shape(x);
        ranked.insert_many(
            0,
            std::iter::repeat_n(Size::ONE, shape.len().saturating_sub(ranked.len())),
        );
        let x = self.reshape(x, &ranked)?;
        self.push(Op::Broadcast(shape.iter().map(|&size| size.into()).collect()), &[x])
    }

    /// [`Op::Transpose`].
    pub fn transpose(&mut self, x: Value, order: &[usize]) -> Result<Value> {
        self.push(Op::Transpose(order.to_vec()), &[x])
    }

    /// [`Op::Slice`] of `size` neighbours on one axis.
    pub fn slice_axis(
        &mut self,
        x: Value,
        axis: usize,
        start: impl Into<Size>,
        size: impl Into<Size>,
    ) -> Result<Value> {
        let mut sizes = self.shape(x);
        require!(axis < sizes.len(), "{} has no axis {axis}", self.ty(x));
        let mut starts = Sizes::from_elem(Size::ZERO, sizes.len());
        (starts[axis], sizes[axis]) = (start.into(), size.into());
        self.push(Op::Slice { starts, steps: vec![1; sizes.len()], sizes }, &[x])
    }

    /// [`Op::Gather`] of whole slices along the first axis, one for each element of `indices`.
    pub fn gather_rows(&mut self, x: Value, indices: Value) -> Result<Value> {
        let (mut shape, count) = (self.shape(x), self.ty(indices).elements());
        require!(!shape.is_empty(), "{} has no rows", self.ty(x));
        let mut column = Sizes::from_elem(Size::ONE, shape.len());
        (shape[0], column[0]) = (count, count);
        let indices = self.reshape(indices, &column)?;
        let indices = self.broadcast(indices, &shape)?;
        self.push(Op::Gather(0), &[x, indices])
    }

    /// [`Op::Pad`] with zeros.
    pub fn pad_with_zeros(&mut self, x: Value, paddings: &[Padding]) -> Result<Value> {
        let zero = self.integer(self.dtype(x), 0)?;
        self.push(Op::Pad(paddings.to_vec()), &[x, zero])
    }

    /// [`Op::Reduce`].
    pub fn reduce(&mut self, op: ReduceOp, x: Value, axes: &[usize]) -> Result<Value> {
        self.push(Op::Reduce(op, axes.to_vec()), &[x])
    }

    /// [`Op::Library`].
    pub fn library(&mut self, op: LibraryOp, operands: &[Value], shape: &[Size]) -> Result<Value> {
        self.push(Op::Library(op, shape.into()), operands)
    }

    /// The two slices along the first axis, each in this shape.
    pub fn unstack_pair(&mut self, x: Value, shape: &[Size]) -> Result<[Value; 2]> {
        let mut part =
            |at: usize| self.slice_axis(x, 0, at, 1).and_then(|x| self.reshape(x, shape));
        Ok([part(0)?, part(1)?])
    }

    /// The scalar that a reduction of nothing gives.
    pub fn identity_of(&mut self, op: ReduceOp, dtype: DType) -> Result<Value> {
        let nothing = self.constant(Tensor::zeros(Type::new(dtype, &[0]))?)?;
        self.reduce(op, nothing, &[0])
    }

    /// [`Op::Check`] that every element of `ok` holds. Nothing is added if that is known already.
    pub fn check(&mut self, ok: Value, message: &str, details: &[Value]) -> Result<()> {
        let ok = self.reduce(ReduceOp::All, ok, &(0..self.ty(ok).rank()).collect::<Vec<_>>())?;
        if self.as_constant(ok).is_none_or(|ok| ok.bytes() == [0]) {
            self.push(Op::Check(message.into()), &[&[ok], details].concat())?;
        }
        Ok(())
    }

    /// Checks that all `indices` are in `0..limit`. The message says `what` one of them is.
    pub fn check_indices(&mut self, indices: Value, limit: Size, what: &str) -> Result<()> {
        let ty = self.ty(indices).clone();
        if ty.elements().equals(0) {
            return Ok(());
        }
        // As unsigned numbers, negative indices are the greatest, so one maximum finds both faults.
        let narrow = ty.dtype.size() <= 4 && limit.fits(DType::I32);
        let unsigned = if narrow { DType::U32 } else { DType::U64 };
        let widened = self.cast(indices, unsigned)?;
        let worst = self.reduce(ReduceOp::Max, widened, &(0..ty.rank()).collect::<Vec<_>>())?;
        let limit = self.size(unsigned, limit)?;
        let ok = self.compare(CompareOp::Lt, worst, limit)?;
        let shown = self.cast(worst, ty.dtype)?;
        self.check(ok, &format!("{what} {{}} is not in [0, {{}})"), &[shown, limit])
    }
}
