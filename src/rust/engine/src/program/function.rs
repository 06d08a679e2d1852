//! The element-wise functions, and what each means for one value.

use std::cmp::Ordering;

use crate::tensor::{ComputeType, Scalar};

/// All but `Neg` and `Abs` take floats.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Unary {
    Neg,
    Abs,
    Floor,
    Ceil,
    /// Ties go to even.
    Round,
    Sqrt,
    Exp,
    Log,
    Sigmoid,
    Erf,
    Sin,
    Cos,
    Tan,
    Asin,
    Acos,
    Atan,
    Sinh,
    Cosh,
    Tanh,
    Asinh,
    Acosh,
    Atanh,
    /// Gives a bool.
    IsNan,
}

/// Both sides have one compute type. Integers wrap, and give 0 when divided by 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Binary {
    Add,
    Sub,
    Mul,
    /// Integers are cut toward zero.
    Div,
    /// With the sign of the dividend.
    Rem,
    Pow,
    /// NaN if either side is.
    Max,
    Min,
    Equal,
    Less,
    LessEqual,
    And,
    Or,
    Xor,
    /// A shift by the compute type's width or more gives 0. Zeros come in from either end.
    ShiftLeft,
    ShiftRight,
}

impl Unary {
    /// The caller converts the result to its compute type.
    #[inline]
    pub fn apply(self, value: Scalar) -> Scalar {
        let x = match (self, value) {
            (Self::IsNan, _) => return value.is_nan().into(),
            (_, Scalar::Float(x)) => x,
            (Self::Neg, _) => return value.to_i64().wrapping_neg().into(),
            (Self::Abs, Scalar::Int(x)) => return x.wrapping_abs().into(),
            _ => return value,
        };
        Scalar::Float(match self {
            Self::Neg => -x,
            Self::Abs => x.abs(),
            Self::Floor => x.floor(),
            Self::Ceil => x.ceil(),
            Self::Round => x.round_ties_even(),
            Self::Sqrt => x.sqrt(),
            Self::Exp => x.exp(),
            Self::Log => x.ln(),
            Self::Sigmoid => 1.0 / (1.0 + (-x).exp()),
            Self::Erf => libm::erf(x),
            // MinGW's own are wrong for large angles.
            Self::Sin => libm::sin(x),
            Self::Cos => libm::cos(x),
            Self::Tan => libm::tan(x),
            Self::Asin => x.asin(),
            Self::Acos => x.acos(),
            Self::Atan => x.atan(),
            Self::Sinh => x.sinh(),
            Self::Cosh => x.cosh(),
            Self::Tanh => x.tanh(),
            Self::Asinh => x.asinh(),
            Self::Acosh => x.acosh(),
            Self::Atanh => x.atanh(),
            Self::IsNan => unreachable!("answered above"),
        })
    }

    pub fn takes_integers(self) -> bool {
        matches!(self, Self::Neg | Self::Abs)
    }

    /// Whether it costs about as little as a load.
    pub fn is_cheap(self) -> bool {
        matches!(self, Self::Neg | Self::Abs | Self::Floor | Self::Ceil | Self::Round | Self::IsNan)
    }
}

impl Binary {
    /// `compute_type` is that of `a` and `b`. The caller converts the result to its own.
    #[inline]
    pub fn apply(self, compute_type: ComputeType, a: Scalar, b: Scalar) -> Scalar {
        let order = a.compare(b);
        match (self, a, b) {
            (Self::Equal, ..) => (order == Some(Ordering::Equal)).into(),
            (Self::Less, ..) => (order == Some(Ordering::Less)).into(),
            (Self::LessEqual, ..) => order.is_some_and(Ordering::is_le).into(),
            (Self::Max, ..) if a.is_nan() || order == Some(Ordering::Greater) => a,
            (Self::Min, ..) if a.is_nan() || order == Some(Ordering::Less) => a,
            (Self::Max | Self::Min, ..) => b,
            (_, Scalar::Float(a), _) => self.on_floats(a, b.to_f64()).into(),
            (Self::Div, Scalar::Unsigned(a), Scalar::Unsigned(b)) => a.checked_div(b).unwrap_or(0).into(),
            (Self::Rem, Scalar::Unsigned(a), Scalar::Unsigned(b)) => a.checked_rem(b).unwrap_or(0).into(),
            _ => self.on_integers(compute_type.size() as u64 * 8, a.to_i64(), b.to_i64()).into(),
        }
    }

    fn on_floats(self, a: f64, b: f64) -> f64 {
        match self {
            Self::Add => a + b,
            Self::Sub => a - b,
            Self::Mul => a * b,
            Self::Div => a / b,
            Self::Rem => a % b,
            Self::Pow => a.powf(b),
            _ => unreachable!("lowering refuses {self:?} of floats"),
        }
    }

    fn on_integers(self, bits: u64, a: i64, b: i64) -> i64 {
        match self {
            Self::Add => a.wrapping_add(b),
            Self::Sub => a.wrapping_sub(b),
            Self::Mul => a.wrapping_mul(b),
            Self::Div | Self::Rem if b == 0 => 0,
            Self::Div => a.wrapping_div(b),
            Self::Rem => a.wrapping_rem(b),
            Self::Pow if b < 0 && a.unsigned_abs() != 1 => 0,
            Self::Pow => {
                let square = |(power, base): (i64, i64), bit: u32| {
                    (
                        if b >> bit & 1 == 1 { power.wrapping_mul(base) } else { power },
                        base.wrapping_mul(base),
                    )
                };
                (0..64 - b.leading_zeros()).fold((1, a), square).0
            }
            Self::And => a & b,
            Self::Or => a | b,
            Self::Xor => a ^ b,
            Self::ShiftLeft | Self::ShiftRight if b as u64 >= bits => 0,
            Self::ShiftLeft => a << b,
            Self::ShiftRight => ((a as u64 & u64::MAX >> (64 - bits)) >> b) as i64,
            _ => unreachable!("`apply` answers {self:?}"),
        }
    }

    /// Whether it gives a bool.
    pub fn compares(self) -> bool {
        matches!(self, Self::Equal | Self::Less | Self::LessEqual)
    }

    pub fn takes_floats(self) -> bool {
        !matches!(self, Self::And | Self::Or | Self::Xor | Self::ShiftLeft | Self::ShiftRight)
    }
}
