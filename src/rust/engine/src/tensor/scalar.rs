//! One number of any element type, and ONNX's rules for converting it.

use std::cmp::Ordering;
use std::fmt;
use std::hash::{Hash, Hasher};

use super::{ComputeType, DType};

#[derive(Clone, Copy, Debug)]
pub enum Scalar {
    Float(f64),
    Int(i64),
    Unsigned(u64),
}

impl Scalar {
    #[inline]
    pub fn to_f64(self) -> f64 {
        match self {
            Self::Float(x) => x,
            Self::Int(x) => x as f64,
            Self::Unsigned(x) => x as f64,
        }
    }

    /// Floats are cut toward zero, and unsigned values keep their bits.
    #[inline]
    pub fn to_i64(self) -> i64 {
        match self {
            Self::Float(x) => x as i64,
            Self::Int(x) => x,
            Self::Unsigned(x) => x as i64,
        }
    }

    pub fn is_nan(self) -> bool {
        matches!(self, Self::Float(x) if x.is_nan())
    }

    pub fn is_true(self) -> bool {
        self.to_f64() != 0.0
    }

    /// The nearest float, or the low bits of an integer.
    #[inline]
    pub fn convert(self, compute_type: ComputeType) -> Self {
        match (compute_type, self) {
            (ComputeType::F32, Self::Int(x)) => Self::Float((x as f32).into()),
            (ComputeType::F32, _) => Self::Float((self.to_f64() as f32).into()),
            (ComputeType::F64, _) => Self::Float(self.to_f64()),
            (ComputeType::I32, Self::Float(x)) => Self::Int((x as i32).into()),
            (ComputeType::I32, _) => Self::Int((self.to_i64() as i32).into()),
            (ComputeType::I64, _) => Self::Int(self.to_i64()),
            (ComputeType::U64, Self::Float(x)) => Self::Unsigned(x as u64),
            (ComputeType::U64, _) => Self::Unsigned(self.to_i64() as u64),
        }
    }

    /// The value as `dtype` holds it.
    #[inline]
    pub fn cast(self, dtype: DType) -> Self {
        if dtype == DType::Bool {
            return Self::Int(self.is_true().into());
        }
        if !dtype.is_narrow() {
            return self.convert(dtype.compute_type());
        }
        if let Some(format) = dtype.minifloat() {
            return Self::Float(format.round(self.to_f64()));
        }
        let spare = 64 - dtype.bits();
        let high = self.convert(dtype.compute_type()).to_i64() << spare;
        Self::Int(if dtype.is_signed() { high >> spare } else { (high as u64 >> spare) as i64 })
    }

    /// Numeric order within a compute type, which a NaN lacks.
    #[inline]
    pub fn compare(self, other: Self) -> Option<Ordering> {
        match (self, other) {
            (Self::Int(a), Self::Int(b)) => Some(a.cmp(&b)),
            (Self::Unsigned(a), Self::Unsigned(b)) => Some(a.cmp(&b)),
            _ => self.to_f64().partial_cmp(&other.to_f64()),
        }
    }

    fn bits(self) -> (u8, u64) {
        match self {
            Self::Float(x) => (0, x.to_bits()),
            Self::Int(x) => (1, x as u64),
            Self::Unsigned(x) => (2, x),
        }
    }
}

/// Equal bits, so that a scalar can be a key.
impl PartialEq for Scalar {
    fn eq(&self, other: &Self) -> bool {
        self.bits() == other.bits()
    }
}

impl Eq for Scalar {}

impl Hash for Scalar {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.bits().hash(state);
    }
}

impl fmt::Display for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Float(x) => x.fmt(f),
            Self::Int(x) => x.fmt(f),
            Self::Unsigned(x) => x.fmt(f),
        }
    }
}

macro_rules! scalar_from {
    ($($from:ty => $variant:ident),*) => {$(
        impl From<$from> for Scalar {
            fn from(value: $from) -> Self {
                Self::$variant(value as _)
            }
        }
    )*};
}

scalar_from!(f32 => Float, f64 => Float, bool => Int, i32 => Int, i64 => Int, usize => Int, u64 => Unsigned);
