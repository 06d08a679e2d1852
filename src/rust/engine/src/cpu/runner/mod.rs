//! Turns a program into kernels and memory, and runs it.

mod cache;
mod choice;
mod compiled;
mod repeat;
mod storage;

use std::cell::RefCell;
use std::rc::Rc;

use compiled::Compiled;

use super::microkernels::multiplier::Multiplier;
use super::operands::Resources;
use super::simd::Simd;
use crate::Result;
use crate::plan::{Backend, Executable};
use crate::program::{Program, Step};
use crate::tensor::Block;
use crate::threads::Pool;

pub(crate) struct Cpu {
    resources: Resources,
    /// Shared by the model's plans, of which one runs at a time.
    arena: Rc<RefCell<Block>>,
}

impl Cpu {
    pub fn new(threads: usize, simd: Simd) -> Self {
        Self { resources: Resources::new(Pool::shared(threads), simd), arena: Rc::default() }
    }

    /// Lets products round their operands to bfloat16, if that is faster here.
    pub fn allow_bf16(&mut self) {
        self.resources.bf16 = Multiplier::of_bf16(self.resources.simd);
    }

    pub fn multiplies_bytes(&self) -> bool {
        Multiplier::of_bytes(self.resources.simd).is_some()
    }

    fn prepare(&mut self, mut program: Program) -> Result<Compiled> {
        storage::narrow_buffers(&mut program, &self.resources);
        Compiled::new(program, &mut self.resources, self.arena.clone())
    }
}

impl Backend for Cpu {
    fn can_run(&self, _: &Step) -> bool {
        true
    }

    fn compile(&mut self, program: Program) -> Result<Box<dyn Executable>> {
        Ok(Box::new(self.prepare(program)?))
    }
}
