//! A formula made ready for the interpreter: its fusions are found, and each value has a place.

use super::CHUNK;
use super::fusion::Fused;
use super::results::Chunk;
use crate::program::{Expr, Op, Reg};
use crate::tensor::{ComputeType, Scalar};

pub struct Formula {
    pub expr: Expr,
    /// For each instruction, the fused function that ends there.
    pub fusions: Vec<Option<Fused>>,
    /// For each instruction, its register, or its chunk of `literals`. One that a fusion makes needless has none.
    pub homes: Vec<Option<usize>>,
    pub literals: Vec<Chunk>,
    /// Of one result of the step's primitive. A map has none.
    pub result_bytes: usize,
}

impl Formula {
    pub fn new(expr: Expr) -> Self {
        let mut formula = Self {
            fusions: vec![None; expr.code.len()],
            homes: Vec::with_capacity(expr.code.len()),
            literals: Vec::new(),
            result_bytes: expr.result_type().map_or(0, ComputeType::size),
            expr,
        };
        let last_uses = formula.find_fusions();
        formula.assign_homes(&last_uses);
        formula
    }

    /// Calls `f` with each value that an instruction, or the fusion that ends there, reads.
    #[inline(always)]
    pub fn for_each_argument(&self, at: Reg, mut f: impl FnMut(Reg)) {
        match self.fusions[at] {
            Some(fusion) => f(fusion.x),
            None => self.expr.code[at].op.for_each_arg(f),
        }
    }

    /// Returns the last instruction that reads each value, unless none does.
    fn find_fusions(&mut self) -> Vec<Option<Reg>> {
        let last = self.expr.code.len() - 1;
        let mut last_uses = vec![None; last + 1];
        last_uses[last] = Some(last);
        for at in (0..=last).rev() {
            if last_uses[at].is_some() {
                self.fusions[at] = Fused::ending_at(&self.expr, at);
                self.for_each_argument(at, |arg| last_uses[arg] = last_uses[arg].or(Some(at)));
            }
        }
        last_uses
    }

    fn assign_homes(&mut self, last_uses: &[Option<Reg>]) {
        let mut registers = Registers::default();
        for (at, instr) in self.expr.code.iter().enumerate() {
            self.homes.push(last_uses[at].map(|last_use| match instr.op {
                Op::Literal(value) => {
                    self.literals.push(chunk_of(value, instr.compute_type));
                    self.literals.len() - 1
                }
                _ => registers.take(at, last_use),
            }));
        }
    }
}

#[derive(Default)]
struct Registers {
    /// For each, the instruction after which it is free again.
    busy_until: Vec<Reg>,
}

impl Registers {
    /// The first that is free for a value which lives from instruction `first` to `last`.
    fn take(&mut self, first: Reg, last: Reg) -> usize {
        if let Some(free) = self.busy_until.iter().position(|&until| until < first) {
            self.busy_until[free] = last;
            return free;
        }
        self.busy_until.push(last);
        self.busy_until.len() - 1
    }
}

fn chunk_of(value: Scalar, compute_type: ComputeType) -> Chunk {
    let mut chunk = Chunk::default();
    for index in 0..CHUNK {
        compute_type.write(bytemuck::cast_slice_mut(&mut chunk.0), index, value);
    }
    chunk
}
