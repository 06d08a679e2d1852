//! Reads a formula as post-ops.

use super::{Number, Place, PostOp, PostOps, Term};
use crate::cpu::epilogue::access::Access;
use crate::cpu::simd::Simd;
use crate::plan::Grid;
use crate::program::{Binary, Expr, Op, Quantization, Reg, Step, Storage};
use crate::tensor::{ComputeType, DType, Scalar};

/// A function of one byte that takes more instructions than a requantisation with a clamp is looked up in a table.
const MOST_COMPUTED: usize = 13;

impl PostOps {
    /// Those that store the step's output, if all of `expr` is post-ops.
    pub fn whole(step: &Step, grid: &Grid, expr: &Expr, simd: Simd) -> Option<Self> {
        let matcher = Matcher { step, grid, expr };
        let last = expr.code.len() - 1;
        let output = matcher.place(grid.column_strides.len() - 1)?;
        let ops = match step.output.storage() {
            Storage::U8 | Storage::I8 => matcher.lowest_byte(last)?,
            _ => matcher.value(last)?,
        };
        Some(Self { ops, output: Some(output), simd })
    }

    /// The longest start of a step's formula that is post-ops, and the rest of that formula.
    pub fn start(step: &Step, grid: &Grid, simd: Simd) -> (Self, Expr) {
        let expr = &step.expr;
        let matcher = Matcher { step, grid, expr };
        let split_after = |reg| {
            let rest = expr.after(reg)?;
            Some((matcher.value(reg)?, rest))
        };
        let longest = (0..expr.code.len()).rev().find_map(split_after);
        let (ops, rest) = longest.unwrap_or_else(|| (Vec::new(), expr.clone()));
        (Self { ops, output: None, simd }, rest)
    }
}

struct Matcher<'a> {
    step: &'a Step,
    grid: &'a Grid,
    expr: &'a Expr,
}

fn then(ops: Option<Vec<PostOp>>, op: PostOp) -> Option<Vec<PostOp>> {
    let mut ops = ops?;
    ops.push(op);
    Some(ops)
}

impl Matcher<'_> {
    fn op(&self, reg: Reg) -> Op {
        self.expr.code[reg].op
    }

    /// The instructions that `root` needs if the value of `known` is given, from the first.
    fn needed(&self, root: Reg, known: Reg) -> impl Iterator<Item = Reg> {
        let is_needed = self.expr.needed_by(root, Some(known));
        (0..=root).filter(move |&reg| is_needed[reg] && reg != known)
    }

    fn place(&self, view: usize) -> Option<Place> {
        let own = self.step.views().nth(view).filter(|own| own.compute_type().size() == 4)?;
        let access = Access::new(self.grid, view, own.storage());
        access.has_long_rows().then_some(Place { view, access })
    }

    fn operand(&self, reg: Reg) -> Option<Place> {
        let Op::Operand(index) = self.op(reg) else { return None };
        self.place(self.step.inputs.len() + index)
    }

    /// For a float.
    fn number(&self, reg: Reg) -> Option<Number> {
        if let Some(number) = self.expr.number(reg) {
            return Some(Number::Literal(number));
        }
        let integer = self.expr.converted_integer(reg);
        let Op::Operand(index) = self.op(integer.unwrap_or(reg)) else { return None };
        let own = &self.step.operands[index];
        (own.layout.distinct_len() == 1).then_some(Number::Element {
            view: self.step.inputs.len() + index,
            offset: own.layout.offset,
            storage: own.storage(),
            is_integer: integer.is_some(),
        })
    }

    fn term(&self, reg: Reg) -> Option<Term> {
        if let Some(found) = self.expr.dequantization(reg) {
            let codes = self.operand(found.codes)?;
            return Some(Term::Dequantized {
                codes,
                zero: self.number(found.zero)?,
                scale: self.number(found.scale)?,
            });
        }
        self.number(reg).map(Term::Number).or_else(|| self.operand(reg).map(Term::Floats))
    }

    /// Post-ops that give the value of an instruction.
    fn value(&self, reg: Reg) -> Option<Vec<PostOp>> {
        if self.expr.code[reg].compute_type.size() != 4 {
            return None;
        }
        self.looked_up(reg, MOST_COMPUTED).or_else(|| self.computed(reg)).or_else(|| self.looked_up(reg, 0))
    }

    /// Post-ops that give its lowest byte, with anything in the other three.
    fn lowest_byte(&self, reg: Reg) -> Option<Vec<PostOp>> {
        let computed = || match (self.expr.quantization(reg), self.op(reg)) {
            (Some(found), _) => self.quantized(found, true),
            (_, Op::Narrow(DType::U8 | DType::I8, x)) => self.value(x),
            _ => self.computed(reg),
        };
        self.looked_up(reg, MOST_COMPUTED).or_else(computed).or_else(|| self.looked_up(reg, 0))
    }

    fn computed(&self, reg: Reg) -> Option<Vec<PostOp>> {
        let is_float = self.expr.code[reg].compute_type == ComputeType::F32;
        match self.op(reg) {
            Op::Result => Some(Vec::new()),
            Op::Operand(_) if self.expr.result_type().is_none() => {
                Some(vec![PostOp::Load(self.operand(reg)?)])
            }
            Op::Convert(_) => {
                let integer = self.expr.converted_integer(reg)?;
                match self.expr.quantization(integer) {
                    Some(found) => self.quantized(found, false),
                    None => then(self.value(integer), PostOp::ToFloats),
                }
            }
            Op::Binary(Binary::Add, a, b) if !is_float => {
                let is_wide = |place: &Place| place.access.storage == Storage::Full;
                self.with_other(a, b, |x| self.operand(x).filter(is_wide).map(PostOp::AddIntegers))
            }
            _ if !is_float => None,
            Op::Binary(Binary::Add, a, b) => self.with_other(a, b, |x| self.term(x).map(PostOp::Add)),
            Op::Binary(Binary::Mul, a, b) => self.with_other(a, b, |x| self.term(x).map(PostOp::Multiply)),
            Op::Binary(Binary::Sub, x, y) => {
                self.number(y).and_then(|y| then(self.value(x), PostOp::Subtract(y)))
            }
            Op::Binary(Binary::Div, x, y) => {
                self.number(y).and_then(|y| then(self.value(x), PostOp::Divide(y)))
            }
            Op::Binary(f @ (Binary::Max | Binary::Min), x, bound) => {
                let bound = self.expr.number(bound).filter(|bound| !bound.is_nan())?;
                let mut ops = self.value(x)?;
                match (f, ops.last_mut()) {
                    (Binary::Max, _) => ops.push(PostOp::Clamp(bound, f32::INFINITY)),
                    (_, Some(PostOp::Clamp(_, high))) => *high = high.min(bound),
                    _ => ops.push(PostOp::Clamp(f32::NEG_INFINITY, bound)),
                }
                Some(ops)
            }
            _ => None,
        }
    }

    /// The value of one argument, and then the post-op that the other makes.
    fn with_other(&self, a: Reg, b: Reg, op: impl Fn(Reg) -> Option<PostOp>) -> Option<Vec<PostOp>> {
        let (x, op) = op(b).map(|op| (a, op)).or_else(|| Some((b, op(a)?)))?;
        then(self.value(x), op)
    }

    fn quantized(&self, found: Quantization, as_byte: bool) -> Option<Vec<PostOp>> {
        let Quantization { x, scale, zero, low, high, .. } = found;
        let scale = scale.map_or(Some(Number::Literal(1.0)), |scale| self.number(scale))?;
        let is_small = match self.op(self.expr.converted_integer(zero)?) {
            Op::Operand(index) => self.step.operands[index].dtype.bits() == 8,
            _ => self.expr.number(zero).is_some_and(|zero| zero.abs() < 256.0),
        };
        if !is_small {
            return None;
        }
        let op = PostOp::Quantize { scale, zero: self.number(zero)?, low, high, as_byte };
        then(self.value(x), op)
    }

    /// The type of an instruction whose value is a byte.
    fn byte_type(&self, reg: Reg) -> Option<DType> {
        match self.op(reg) {
            Op::Narrow(dtype @ (DType::U8 | DType::I8), _) => Some(dtype),
            Op::Operand(index) if self.step.operands[index].storage() == Storage::U8 => Some(DType::U8),
            Op::Operand(index) if self.step.operands[index].storage() == Storage::I8 => Some(DType::I8),
            _ => None,
        }
    }

    /// If `reg` is a function of one byte alone, which takes more than `least` instructions.
    fn looked_up(&self, reg: Reg, least: usize) -> Option<Vec<PostOp>> {
        let is_loaded = |other: Reg| matches!(self.op(other), Op::Result | Op::Operand(_));
        let mut bytes = (0..reg).filter_map(|byte| Some((byte, self.byte_type(byte)?)));
        let (byte, dtype) = bytes.find(|&(byte, _)| !self.needed(reg, byte).any(is_loaded))?;
        let needed: Vec<Reg> = self.needed(reg, byte).collect();
        if needed.iter().filter(|&&other| self.expr.number(other).is_none()).count() <= least {
            return None;
        }
        let ops = self.lowest_byte(byte)?;
        let mut values = vec![Scalar::Int(0); reg + 1];
        let table = std::array::from_fn(|code| {
            values[byte] = Scalar::Int(code as i64).cast(dtype);
            for &other in &needed {
                values[other] = self.expr.eval(other, |arg| values[arg], |_| Scalar::Int(0));
            }
            let mut bits = [0; 4];
            self.expr.code[reg].compute_type.write(&mut bits, 0, values[reg]);
            u32::from_ne_bytes(bits)
        });
        then(Some(ops), PostOp::LookUp(Box::new(table)))
    }
}
