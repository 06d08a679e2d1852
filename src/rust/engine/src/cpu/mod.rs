//! The CPU back end: threaded SIMD kernels over one arena.

mod access;
mod attention;
mod cache;
mod chain;
mod column_sums;
mod compiled;
mod compressed;
mod elementwise;
mod epilogue;
mod exponential;
mod fusion;
mod gate;
mod gather;
mod gemm;
mod grouped;
mod head;
mod kernel;
mod left_rows;
mod lines;
mod lockstep;
mod math;
mod narrow;
mod packed;
mod recurrent;
mod reduce;
mod region;
mod repeat;
mod rows;
mod scatter;
mod sliding;
mod sparse;
mod strided;
mod tile;
mod vector;
mod windows;
mod winograd;

use std::cell::RefCell;
use std::rc::Rc;

use compiled::Compiled;
use kernel::Resources;
pub use vector::{Simd, prefetch};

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
        Self {
            resources: Resources {
                pool: Pool::shared(threads),
                simd,
                weights: Default::default(),
                strip_weights: Default::default(),
                narrow_weights: Default::default(),
                bf16: None,
            },
            arena: Rc::default(),
        }
    }

    /// Lets products round their operands to bfloat16, if that is faster here.
    pub fn allow_bf16(&mut self) {
        self.resources.bf16 = narrow::Multiplier::of_bf16(self.resources.simd);
    }

    pub fn multiplies_bytes(&self) -> bool {
        narrow::Multiplier::of_bytes(self.resources.simd).is_some()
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

impl Cpu {
    fn prepare(&mut self, mut program: Program) -> Result<Compiled> {
        narrow::narrow_buffers(&mut program, &self.resources);
        Compiled::new(program, &mut self.resources, self.arena.clone())
    }
}
