//! Element-wise formulas, written as Rust expressions.

use std::cell::RefCell;

use crate::program::{Binary, Expr, Op, Reg, Unary};
use crate::tensor::{DType, Scalar};
use crate::{Error, error};

/// The code that terms write as they are combined, and the first mistake in it.
#[derive(Default)]
pub struct Draft {
    pub expr: Expr,
    pub error: Option<Error>,
}

/// One element of a tensor. Arithmetic keeps the compute type's full precision until [`Term::cast`].
#[derive(Clone, Copy)]
pub struct Term<'a> {
    draft: &'a RefCell<Draft>,
    pub(super) reg: Reg,
    dtype: DType,
}

/// A term, or a number that takes the type of the term it meets.
pub trait Operand<'a> {
    fn beside(self, other: Term<'a>) -> Term<'a>;
}

impl<'a> Operand<'a> for Term<'a> {
    fn beside(self, _: Term<'a>) -> Term<'a> {
        self
    }
}

impl<'a, T: Into<Scalar>> Operand<'a> for T {
    fn beside(self, other: Term<'a>) -> Term<'a> {
        other.literal(self)
    }
}

impl<'a> Term<'a> {
    pub(super) fn new(draft: &'a RefCell<Draft>, op: Op, dtype: DType) -> Self {
        let reg = draft.borrow_mut().expr.push(op, dtype.compute_type());
        Self { draft, reg, dtype }
    }

    fn then(self, op: Op, dtype: DType) -> Self {
        Self::new(self.draft, op, dtype)
    }

    fn require(self, holds: bool, mistake: impl FnOnce() -> Error) {
        if !holds {
            self.draft.borrow_mut().error.get_or_insert_with(mistake);
        }
    }

    fn require_same_type(self, other: Self) {
        let a = self.dtype;
        let b = other.dtype;
        let agree = a.compute_type() == b.compute_type() && (a == DType::Str) == (b == DType::Str);
        self.require(agree, || error!(Model, "it mixes the types {a} and {b}"));
    }

    pub fn dtype(self) -> DType {
        self.dtype
    }

    /// A number of this term's type.
    pub fn literal(self, value: impl Into<Scalar>) -> Self {
        self.require(self.dtype != DType::Str, || error!(Model, "it cannot take strings"));
        self.then(Op::Literal(value.into().convert(self.dtype.compute_type())), self.dtype)
    }

    pub fn unary(self, f: Unary) -> Self {
        if self.dtype.is_integer() && !f.takes_integers() {
            let wide = self.cast(DType::F64).unary(f);
            return if f == Unary::IsNan { wide } else { wide.cast(self.dtype) };
        }
        let is_number = self.dtype.is_float() || self.dtype.is_integer();
        self.require(is_number, || error!(Model, "it cannot take {}", self.dtype));
        self.then(Op::Unary(f, self.reg), if f == Unary::IsNan { DType::Bool } else { self.dtype })
    }

    pub fn binary(self, f: Binary, other: impl Operand<'a>) -> Self {
        let other = other.beside(self);
        self.require_same_type(other);
        let refused = if self.dtype == DType::Str {
            f != Binary::Equal
        } else {
            self.dtype.is_float() && !f.takes_floats()
        };
        self.require(!refused, || error!(Model, "it cannot take {}", self.dtype));
        self.then(Op::Binary(f, self.reg, other.reg), if f.compares() { DType::Bool } else { self.dtype })
    }

    /// `yes` where this bool is true, else `no`.
    pub fn select(self, yes: Self, no: impl Operand<'a>) -> Self {
        let no = no.beside(yes);
        yes.require_same_type(no);
        self.require(self.dtype == DType::Bool, || {
            error!(Model, "its condition is {}, not bool", self.dtype)
        });
        self.then(Op::Select(self.reg, yes.reg, no.reg), yes.dtype)
    }

    /// As ONNX's Cast without saturation. The result is rounded even if the type stays.
    pub fn cast(self, dtype: DType) -> Self {
        let crosses_text = (self.dtype == DType::Str) != (dtype == DType::Str);
        self.require(!crosses_text, || error!(Model, "it cannot take strings"));
        if dtype == DType::Bool && self.dtype != DType::Bool {
            return !self.equals(0);
        }
        let moved = if dtype.compute_type() == self.dtype.compute_type() {
            self
        } else {
            self.then(Op::Convert(self.reg), dtype)
        };
        if dtype.is_narrow() {
            self.then(Op::Narrow(dtype, moved.reg), dtype)
        } else {
            Self { dtype, ..moved }
        }
    }

    pub fn equals(self, other: impl Operand<'a>) -> Self {
        self.binary(Binary::Equal, other)
    }

    pub fn lt(self, other: impl Operand<'a>) -> Self {
        self.binary(Binary::Less, other)
    }

    pub fn le(self, other: impl Operand<'a>) -> Self {
        self.binary(Binary::LessEqual, other)
    }

    pub fn gt(self, other: impl Operand<'a>) -> Self {
        other.beside(self).lt(self)
    }

    pub fn ge(self, other: impl Operand<'a>) -> Self {
        other.beside(self).le(self)
    }

    pub fn max(self, other: impl Operand<'a>) -> Self {
        self.binary(Binary::Max, other)
    }

    pub fn min(self, other: impl Operand<'a>) -> Self {
        self.binary(Binary::Min, other)
    }

    /// `high` wins where the bounds cross.
    pub fn clamp(self, low: impl Operand<'a>, high: impl Operand<'a>) -> Self {
        self.max(low).min(high)
    }
}

macro_rules! unary_methods {
    ($($name:ident: $f:ident),*) => {
        impl Term<'_> {$(
            pub fn $name(self) -> Self {
                self.unary(Unary::$f)
            }
        )*}
    };
}

unary_methods!(abs: Abs, floor: Floor, round: Round, sqrt: Sqrt, exp: Exp, ln: Log, sigmoid: Sigmoid);
unary_methods!(erf: Erf, tanh: Tanh, is_nan: IsNan);

macro_rules! binary_operators {
    ($($operator:ident $name:ident: $f:ident),*) => {$(
        impl<'a, T: Operand<'a>> std::ops::$operator<T> for Term<'a> {
            type Output = Self;

            fn $name(self, other: T) -> Self {
                self.binary(Binary::$f, other)
            }
        }
    )*};
}

binary_operators!(Add add: Add, Sub sub: Sub, Mul mul: Mul, Div div: Div, Rem rem: Rem);
binary_operators!(BitAnd bitand: And, BitOr bitor: Or, BitXor bitxor: Xor);

impl std::ops::Neg for Term<'_> {
    type Output = Self;

    fn neg(self) -> Self {
        self.unary(Unary::Neg)
    }
}

/// Logical for bools, and bitwise for integers.
impl std::ops::Not for Term<'_> {
    type Output = Self;

    fn not(self) -> Self {
        self ^ if self.dtype == DType::Bool { 1 } else { -1 }
    }
}
