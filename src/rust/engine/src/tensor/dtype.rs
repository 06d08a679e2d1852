//! ONNX's element types, and the five machine types that hold them.

use std::fmt;

use super::{Minifloat, Scalar};

/// The numbers are those of ONNX's `TensorProto.DataType`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum DType {
    F32 = 1,
    U8 = 2,
    I8 = 3,
    U16 = 4,
    I16 = 5,
    I32 = 6,
    I64 = 7,
    Str = 8,
    Bool = 9,
    F16 = 10,
    F64 = 11,
    U32 = 12,
    U64 = 13,
    BF16 = 16,
    F8E4M3 = 17,
    F8E4M3Uz = 18,
    F8E5M2 = 19,
    F8E5M2Uz = 20,
    U4 = 21,
    I4 = 22,
    F4E2M1 = 23,
    F8E8M0 = 24,
    U2 = 25,
    I2 = 26,
    F6E2M3 = 27,
    F6E3M2 = 28,
}

/// What kernels compute with. A narrower type is held in the compute type that contains all its values, and
/// is rounded back after each ONNX node, so that no kernel needs to know it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ComputeType {
    F32,
    F64,
    I32,
    I64,
    U64,
}

/// Each type with its ONNX name and its width in a file.
const TYPES: [(DType, &str, usize); 26] = [
    (DType::F32, "float32", 32),
    (DType::U8, "uint8", 8),
    (DType::I8, "int8", 8),
    (DType::U16, "uint16", 16),
    (DType::I16, "int16", 16),
    (DType::I32, "int32", 32),
    (DType::I64, "int64", 64),
    (DType::Str, "string", 0),
    (DType::Bool, "bool", 8),
    (DType::F16, "float16", 16),
    (DType::F64, "float64", 64),
    (DType::U32, "uint32", 32),
    (DType::U64, "uint64", 64),
    (DType::BF16, "bfloat16", 16),
    (DType::F8E4M3, "float8e4m3fn", 8),
    (DType::F8E4M3Uz, "float8e4m3fnuz", 8),
    (DType::F8E5M2, "float8e5m2", 8),
    (DType::F8E5M2Uz, "float8e5m2fnuz", 8),
    (DType::U4, "uint4", 4),
    (DType::I4, "int4", 4),
    (DType::F4E2M1, "float4e2m1", 4),
    (DType::F8E8M0, "float8e8m0", 8),
    (DType::U2, "uint2", 2),
    (DType::I2, "int2", 2),
    (DType::F6E2M3, "float6e2m3", 6),
    (DType::F6E3M2, "float6e3m2", 6),
];

impl DType {
    pub fn from_code(code: i64) -> crate::Result<Self> {
        match TYPES.iter().find(|row| row.0 as i64 == code) {
            Some(row) => Ok(row.0),
            None if code == 14 || code == 15 => {
                crate::bail!(Unsupported, "complex numbers are not supported")
            }
            None => crate::bail!(Model, "{code} is not an ONNX element type"),
        }
    }

    fn row(self) -> (DType, &'static str, usize) {
        // The codes skip 14 and 15, the complex types.
        TYPES[self as usize - if self as usize > 15 { 3 } else { 1 }]
    }

    /// The width of an element in an ONNX file.
    pub fn bits(self) -> usize {
        self.row().2
    }

    /// Strings reach kernels as 32-bit codes.
    pub fn compute_type(self) -> ComputeType {
        use DType::*;
        match self {
            F32 | F16 | BF16 | F8E4M3 | F8E4M3Uz | F8E5M2 | F8E5M2Uz | F8E8M0 => ComputeType::F32,
            F4E2M1 | F6E2M3 | F6E3M2 => ComputeType::F32,
            F64 => ComputeType::F64,
            I32 | I16 | I8 | I4 | I2 | U16 | U8 | U4 | U2 | Bool | Str => ComputeType::I32,
            I64 | U32 => ComputeType::I64,
            U64 => ComputeType::U64,
        }
    }

    pub fn is_float(self) -> bool {
        self.compute_type().is_float()
    }

    pub fn is_integer(self) -> bool {
        !self.is_float() && !matches!(self, Self::Bool | Self::Str)
    }

    pub fn is_signed(self) -> bool {
        matches!(self, Self::I2 | Self::I4 | Self::I8 | Self::I16 | Self::I32 | Self::I64)
    }

    /// Whether arithmetic in the compute type can give a value that this type lacks.
    pub fn is_narrow(self) -> bool {
        self != self.compute_type().dtype() && !matches!(self, Self::Bool | Self::Str)
    }

    /// Whether it is a float of 16 bits, which keeps float32's precision from one node to the next.
    pub fn is_half(self) -> bool {
        matches!(self, Self::F16 | Self::BF16)
    }

    pub fn minifloat(self) -> Option<Minifloat> {
        Minifloat::of(self)
    }

    /// The least and the greatest value, which for floats are the infinities.
    pub fn extremes(self) -> (Scalar, Scalar) {
        match self {
            _ if self.is_float() => (f64::NEG_INFINITY.into(), f64::INFINITY.into()),
            Self::Bool | Self::Str => (Scalar::Int(0), Scalar::Int(1)),
            Self::U64 => (Scalar::Unsigned(0), Scalar::Unsigned(u64::MAX)),
            _ if self.is_signed() => {
                let max = i64::MAX >> (64 - self.bits());
                (Scalar::Int(-max - 1), Scalar::Int(max))
            }
            _ => (Scalar::Int(0), Scalar::Int((1 << self.bits()) - 1)),
        }
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.row().1)
    }
}

impl ComputeType {
    /// Bytes an element.
    pub fn size(self) -> usize {
        if matches!(self, Self::F32 | Self::I32) { 4 } else { 8 }
    }

    pub fn is_float(self) -> bool {
        matches!(self, Self::F32 | Self::F64)
    }

    /// The type that fills the compute type.
    pub fn dtype(self) -> DType {
        match self {
            Self::F32 => DType::F32,
            Self::F64 => DType::F64,
            Self::I32 => DType::I32,
            Self::I64 => DType::I64,
            Self::U64 => DType::U64,
        }
    }

    /// The name in Rust, in WGSL and in the perf log.
    pub fn name(self) -> &'static str {
        match self {
            Self::F32 => "f32",
            Self::F64 => "f64",
            Self::I32 => "i32",
            Self::I64 => "i64",
            Self::U64 => "u64",
        }
    }

    #[inline]
    pub fn read(self, bytes: &[u8], index: usize) -> Scalar {
        use bytemuck::pod_read_unaligned as load;
        let bytes = &bytes[index * self.size()..][..self.size()];
        match self {
            Self::F32 => Scalar::Float(load::<f32>(bytes).into()),
            Self::F64 => Scalar::Float(load(bytes)),
            Self::I32 => Scalar::Int(load::<i32>(bytes).into()),
            Self::I64 => Scalar::Int(load(bytes)),
            Self::U64 => Scalar::Unsigned(load(bytes)),
        }
    }

    #[inline]
    pub fn write(self, bytes: &mut [u8], index: usize, value: Scalar) {
        let bytes = &mut bytes[index * self.size()..][..self.size()];
        match self {
            Self::F32 => bytes.copy_from_slice(&(value.to_f64() as f32).to_ne_bytes()),
            Self::F64 => bytes.copy_from_slice(&value.to_f64().to_ne_bytes()),
            Self::I32 => bytes.copy_from_slice(&(value.to_i64() as i32).to_ne_bytes()),
            Self::I64 | Self::U64 => bytes.copy_from_slice(&value.to_i64().to_ne_bytes()),
        }
    }
}
