//! A step's formula as WGSL statements. The functions that they call are in `math.wgsl`.

use crate::program::{Binary, Expr, Op, Step, Unary};
use crate::tensor::{ComputeType, DType};

/// Whether a shader can compute an instruction at its full width. Vulkan has few functions of doubles.
pub fn is_supported(expr: &Expr) -> bool {
    expr.code.iter().all(|instr| match instr.op {
        Op::Unary(f, x) if expr.code[x].compute_type == ComputeType::F64 => f.is_cheap() || f == Unary::Sqrt,
        Op::Binary(Binary::Pow | Binary::Rem, ..) => instr.compute_type != ComputeType::F64,
        _ => true,
    })
}

/// Whether a step's formula makes whole numbers of floats, or takes them as angles.
pub fn needs_last_digits(step: &Step) -> bool {
    let code = &step.expr.code;
    code.iter().any(|instr| match instr.op {
        Op::Unary(f, _) => matches!(f, Unary::Floor | Unary::Ceil | Unary::Round | Unary::Sin | Unary::Cos),
        Op::Convert(x) => code[x].compute_type == ComputeType::F32 && !instr.compute_type.is_float(),
        _ => false,
    })
}

/// The body of a function of `result` and of each operand under its view's name. Its literals are the
/// parameters that start with `name`.
pub fn statements(name: &str, expr: &Expr, first_operand: usize) -> Vec<String> {
    let statement = |at: usize| {
        let compute_type = expr.code[at].compute_type.name();
        let value = match expr.code[at].op {
            Op::Result => "result".into(),
            Op::Operand(index) => format!("v{}", first_operand + index),
            Op::Literal(_) if expr.code[at].compute_type.size() == 4 => {
                format!("bitcast<{compute_type}>(p.{name}{at}_0)")
            }
            Op::Literal(_) => format!("bitcast<{compute_type}>(join_words(p.{name}{at}_0, p.{name}{at}_1))"),
            Op::Unary(f, x) => unary(f, expr.code[x].compute_type, &format!("t{x}")),
            Op::Binary(f, a, b) => binary(f, expr.code[a].compute_type, &format!("t{a}"), &format!("t{b}")),
            Op::Select(test, a, b) => format!("select(t{b}, t{a}, t{test} != 0)"),
            Op::Convert(x) => format!("{compute_type}(t{x})"),
            Op::Narrow(dtype, x) => narrow(dtype, &format!("t{x}")),
        };
        format!("let t{at} = {value};")
    };
    (0..expr.code.len()).map(statement).chain([format!("return t{};", expr.code.len() - 1)]).collect()
}

fn unary(f: Unary, compute_type: ComputeType, x: &str) -> String {
    let name = format!("{f:?}").to_lowercase();
    match f {
        Unary::Neg if compute_type == ComputeType::U64 => format!("u64(0) - {x}"),
        Unary::Neg => format!("-{x}"),
        Unary::Abs | Unary::Floor | Unary::Ceil | Unary::Round | Unary::Sqrt | Unary::Exp => {
            format!("{name}({x})")
        }
        Unary::IsNan => format!("i32(is_nan_{}({x}))", compute_type.name()),
        _ => format!("{name}_f32({x})"),
    }
}

pub fn binary(f: Binary, compute_type: ComputeType, a: &str, b: &str) -> String {
    let symbol = match f {
        Binary::Add | Binary::Sub | Binary::Mul if compute_type.is_float() => {
            return format!("exact_{}_{}({a}, {b})", format!("{f:?}").to_lowercase(), compute_type.name());
        }
        Binary::Add => "+",
        Binary::Sub => "-",
        Binary::Mul => "*",
        Binary::And => "&",
        Binary::Or => "|",
        Binary::Xor => "^",
        _ => return format!("{}_{}({a}, {b})", format!("{f:?}").to_lowercase(), compute_type.name()),
    };
    format!("{a} {symbol} {b}")
}

pub fn narrow(dtype: DType, x: &str) -> String {
    match dtype.minifloat() {
        Some(format) => {
            let max = (format.max as f32).to_bits();
            let overflow = (format.overflow() as f32).to_bits();
            format!(
                "round_to_format({x}, {}, {}, {max}u, {overflow}u)",
                format.mantissa_bits,
                format.min_exponent()
            )
        }
        None if dtype.is_signed() => format!("({x} << {0}u) >> {0}u", 32 - dtype.bits()),
        None if dtype == DType::U32 => format!("{x} & 4294967295li"),
        None => format!("{x} & {}", (1 << dtype.bits()) - 1),
    }
}
