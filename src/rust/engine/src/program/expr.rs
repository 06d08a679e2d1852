//! An element-wise formula as straight-line code.

use smallvec::{SmallVec, smallvec};

use super::{Binary, Unary};
use crate::tensor::{ComputeType, DType, Scalar};

/// The value of the instruction at this position.
pub type Reg = usize;

/// Something for each instruction.
type ForEach<T> = SmallVec<[T; 16]>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Op {
    /// What the step's primitive computed.
    Result,
    /// An element of one of the step's operands.
    Operand(usize),
    Literal(Scalar),
    Unary(Unary, Reg),
    Binary(Binary, Reg, Reg),
    /// The second value where the first is not 0, else the third.
    Select(Reg, Reg, Reg),
    /// Into this instruction's compute type.
    Convert(Reg),
    /// Rounds or wraps to a narrow type of the same compute type.
    Narrow(DType, Reg),
}

impl Op {
    #[inline]
    pub fn for_each_arg(self, mut f: impl FnMut(Reg)) {
        self.map_args(|arg| {
            f(arg);
            arg
        });
    }

    #[inline]
    pub fn map_args(self, mut f: impl FnMut(Reg) -> Reg) -> Self {
        match self {
            Self::Result | Self::Operand(_) | Self::Literal(_) => self,
            Self::Unary(op, x) => Self::Unary(op, f(x)),
            Self::Binary(op, a, b) => Self::Binary(op, f(a), f(b)),
            Self::Select(test, a, b) => Self::Select(f(test), f(a), f(b)),
            Self::Convert(x) => Self::Convert(f(x)),
            Self::Narrow(dtype, x) => Self::Narrow(dtype, f(x)),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Instr {
    pub op: Op,
    /// Of its value.
    pub compute_type: ComputeType,
}

/// Its value is that of the last instruction. No two instructions are the same.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Expr {
    pub code: Vec<Instr>,
}

impl Expr {
    pub fn of(op: Op, compute_type: ComputeType) -> Self {
        Self { code: vec![Instr { op, compute_type }] }
    }

    pub fn push(&mut self, op: Op, compute_type: ComputeType) -> Reg {
        let instr = Instr { op, compute_type };
        self.code.iter().position(|known| *known == instr).unwrap_or_else(|| {
            self.code.push(instr);
            self.code.len() - 1
        })
    }

    /// Adds `other`, with `operand` giving the register of each of its operands, and returns its value.
    pub fn append(
        &mut self,
        other: &Self,
        mut operand: impl FnMut(&mut Self, usize, ComputeType) -> Reg,
    ) -> Reg {
        let mut moved = ForEach::new();
        for instr in &other.code {
            moved.push(match instr.op {
                Op::Operand(index) => operand(self, index, instr.compute_type),
                op => self.push(op.map_args(|reg| moved[reg]), instr.compute_type),
            });
        }
        moved[moved.len() - 1]
    }

    /// For each instruction up to `root`, whether that needs it. One whose value is `given` needs no others.
    pub fn needed_by(&self, root: Reg, given: Option<Reg>) -> ForEach<bool> {
        let mut needed: ForEach<bool> = smallvec![false; root + 1];
        needed[root] = true;
        for reg in (0..=root).rev() {
            if needed[reg] && Some(reg) != given {
                self.code[reg].op.for_each_arg(|arg| needed[arg] = true);
            }
        }
        needed
    }

    /// What is left to do once instruction `done` has been computed, whose value is then the result. There is no such
    /// formula if it would need the earlier result too.
    pub fn after(&self, done: Reg) -> Option<Self> {
        let last = self.code.len() - 1;
        let needed = self.needed_by(last, Some(done));
        if (0..=last).any(|reg| needed[reg] && reg != done && self.code[reg].op == Op::Result) {
            return None;
        }
        let mut rest = self.clone();
        rest.code[done].op = Op::Result;
        Some(rest.finish(last))
    }

    /// The code that `root` needs, with `root` last.
    pub fn finish(&self, root: Reg) -> Self {
        let needed = self.needed_by(root, None);
        let mut kept = Self { code: Vec::with_capacity(root + 1) };
        let mut moved: ForEach<Reg> = smallvec![0; root + 1];
        for reg in (0..=root).filter(|&reg| needed[reg]) {
            moved[reg] = kept.push(self.code[reg].op.map_args(|arg| moved[arg]), self.code[reg].compute_type);
        }
        kept
    }

    /// Whether it only passes on or casts one value.
    pub fn is_move(&self) -> bool {
        self.code.iter().all(|instr| !matches!(instr.op, Op::Unary(..) | Op::Binary(..) | Op::Select(..)))
    }

    /// The compute type of the primitive's result, where there is one.
    pub fn result_type(&self) -> Option<ComputeType> {
        self.code.iter().find(|instr| instr.op == Op::Result).map(|instr| instr.compute_type)
    }

    /// Its value. `values` is room for that of each instruction.
    pub fn value(&self, values: &mut Vec<Scalar>, load: impl Fn(Op) -> Scalar + Copy) -> Scalar {
        values.clear();
        for reg in 0..self.code.len() {
            values.push(self.eval(reg, |arg| values[arg], load));
        }
        values[values.len() - 1]
    }

    /// The value of one instruction, given those before it. `load` gives results and operands.
    #[inline]
    pub fn eval(&self, at: Reg, value: impl Fn(Reg) -> Scalar, load: impl Fn(Op) -> Scalar) -> Scalar {
        let Instr { op, compute_type } = self.code[at];
        let wide = match op {
            Op::Result | Op::Operand(_) => load(op),
            Op::Literal(literal) => literal,
            Op::Unary(f, x) => f.apply(value(x)),
            Op::Binary(f, a, b) => f.apply(self.code[a].compute_type, value(a), value(b)),
            Op::Select(test, a, b) => value(if value(test).is_true() { a } else { b }),
            Op::Convert(x) => value(x),
            Op::Narrow(dtype, x) => value(x).cast(dtype),
        };
        wide.convert(compute_type)
    }
}
