//! Finds the formulas of QuantizeLinear and DequantizeLinear within an expression.

use super::{Binary, Expr, Op, Reg, Unary};
use crate::tensor::{ComputeType, DType};

/// `round(x / scale) + zero`, held between two numbers and cast to a byte.
#[derive(Clone, Copy)]
pub struct Quantization {
    pub x: Reg,
    pub scale: Option<Reg>,
    pub zero: Reg,
    pub low: f32,
    pub high: f32,
    pub dtype: DType,
}

/// `(codes - zero) * scale`, where the codes are integers and the rest is float32.
#[derive(Clone, Copy)]
pub struct Dequantization {
    pub codes: Reg,
    pub zero: Reg,
    pub scale: Reg,
}

impl Expr {
    /// The value of a literal, or of a cast of one.
    pub fn number(&self, reg: Reg) -> Option<f32> {
        match self.code[reg].op {
            Op::Literal(number) => Some(number.to_f64() as f32),
            Op::Convert(x) if self.code[reg].compute_type == ComputeType::F32 => self.number(x),
            _ => None,
        }
    }

    /// The arguments, if `reg` is `f` of floats.
    pub fn float_arguments(&self, f: Binary, reg: Reg) -> Option<(Reg, Reg)> {
        match self.code[reg].op {
            Op::Binary(found, a, b) if found == f && self.code[reg].compute_type == ComputeType::F32 => {
                Some((a, b))
            }
            _ => None,
        }
    }

    /// The int32 that `reg` is the float of.
    pub fn converted_integer(&self, reg: Reg) -> Option<Reg> {
        let Op::Convert(x) = self.code[reg].op else { return None };
        (self.code[reg].compute_type == ComputeType::F32 && self.code[x].compute_type == ComputeType::I32)
            .then_some(x)
    }

    pub fn quantization(&self, reg: Reg) -> Option<Quantization> {
        let Op::Narrow(dtype @ (DType::U8 | DType::I8), whole) = self.code[reg].op else { return None };
        let Op::Convert(held) = self.code[whole].op else { return None };
        let (floored, high) = self.float_arguments(Binary::Min, held)?;
        let (shifted, low) = self.float_arguments(Binary::Max, floored)?;
        let (rounded, zero) = self.float_arguments(Binary::Add, shifted)?;
        let Op::Unary(Unary::Round, steps) = self.code[rounded].op else { return None };
        let (x, scale) =
            self.float_arguments(Binary::Div, steps).map_or((steps, None), |(x, by)| (x, Some(by)));
        let (low, high) = (self.number(low)?, self.number(high)?);
        let (least, greatest) = dtype.extremes();
        let saturates = f64::from(low) == least.to_f64() && f64::from(high) == greatest.to_f64();
        (saturates && self.converted_integer(zero).is_some()).then_some(Quantization {
            x,
            scale,
            zero,
            low,
            high,
            dtype,
        })
    }

    pub fn dequantization(&self, reg: Reg) -> Option<Dequantization> {
        let (centered, scale) = self.float_arguments(Binary::Mul, reg)?;
        let (real, zero) = self.float_arguments(Binary::Sub, centered)?;
        Some(Dequantization { codes: self.converted_integer(real)?, zero, scale })
    }
}
