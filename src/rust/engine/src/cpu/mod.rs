//! The CPU back end: threaded SIMD kernels over one arena.

mod access;
mod attention;
mod cache;
mod chain;
mod compressed;
mod cores;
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
mod packing;
mod pool;
mod recurrent;
mod reduce;
mod region;
mod repeat;
mod rows;
mod scatter;
mod sliding;
mod strided;
mod tile;
mod vector;
mod windows;
mod winograd;
mod winograd_outliers;

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

pub use cores::default_threads;
use kernel::{Context, Kernel, Resources};

pub(crate) use packing::packed;
pub use pool::Pool;
use rustc_hash::FxHashMap;
pub use vector::Simd;

use crate::plan::{Backend, Executable, Memory, Plan, StepInfo, Stopwatch};
use crate::program::{Buffer, Program, Slots, Source, Step, Strings, View};
use crate::tensor::{Block, DType, Tensor};
use crate::{Result, interrupt};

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
        let plan = Plan::serial(program);
        let choose = |step| interrupt::check().and_then(|()| kernel::choose(step, &mut self.resources));
        let kernels: Vec<_> = plan.steps.iter().map(choose).collect::<Result<_>>()?;
        let memory = Memory::new(
            &plan,
            &kernels.iter().map(|kernel| kernel.scratch_bytes()).collect::<Vec<_>>(),
            false,
        );

        let exports: FxHashMap<Buffer, usize> = plan.exports.iter().copied().zip(0..).collect();
        let mut borrowed = Vec::new();
        let mut locate = |view: &View, is_held: bool| {
            let buffer = view.buffer();
            if is_held && buffer.is_none() {
                Location::Held
            } else if let Some(&offset) = buffer.and_then(|buffer| memory.offsets.get(&buffer)) {
                Location::Arena(offset)
            } else if let Some(&index) = buffer.and_then(|buffer| exports.get(&buffer)) {
                Location::Export(index)
            } else {
                borrowed.push(view.clone());
                Location::Borrowed(borrowed.len() - 1)
            }
        };
        let of_step = |(step, kernel): (&Step, &dyn Kernel)| {
            let own = |(index, view)| locate(view, kernel.held_view() == Some(index));
            step.views().enumerate().map(own).collect()
        };
        let locations = plan.steps.iter().zip(kernels.iter().map(Box::as_ref)).map(of_step).collect();
        let (arena, pool) = (self.arena.clone(), self.resources.pool.clone());
        Ok(Compiled { plan, kernels, locations, borrowed, memory, arena, pool })
    }
}

#[derive(Clone, Copy)]
enum Location {
    Arena(usize),
    /// A constant or an import, which is read where it is.
    Borrowed(usize),
    Export(usize),
    /// A constant that the kernel has packed.
    Held,
}

struct Compiled {
    plan: Plan,
    kernels: Vec<Box<dyn Kernel>>,
    /// Of each view of each step.
    locations: Vec<Vec<Location>>,
    borrowed: Vec<View>,
    memory: Memory,
    arena: Rc<RefCell<Block>>,
    pool: Arc<Pool>,
}

impl Executable for Compiled {
    fn run(&mut self, slots: &mut Slots, watch: &mut Stopwatch) -> Result<()> {
        let mut is_first = true;
        self.run_while(slots, watch, |_| Ok(std::mem::take(&mut is_first)))
    }

    fn describe(&self) -> Vec<StepInfo> {
        let steps = self.plan.steps.iter().zip(&self.kernels);
        steps
            .map(|(step, kernel)| StepInfo {
                is_winograd: kernel.is_winograd(),
                precision: kernel.precision(),
                ..StepInfo::of(step)
            })
            .collect()
    }
}

impl Compiled {
    /// Runs the steps again and again while `goes_on` says so. It is given the start of each export.
    fn run_while(
        &self,
        slots: &mut Slots,
        watch: &mut Stopwatch,
        mut goes_on: impl FnMut(&[*mut u8]) -> Result<bool>,
    ) -> Result<()> {
        let mut arena = self.arena.borrow_mut();
        if arena.len() < self.memory.size {
            let ample = self.memory.size.max(std::mem::take(&mut *arena).len() * 3 / 2);
            *arena = Block::lasting(ample).or_else(|_| Block::lasting(self.memory.size))?;
        }
        let (mut strings, mut encoded) = (Strings::default(), Vec::new());
        let mut borrow = |view: &View| {
            if let Some(memory) = cache::memory_of(view.source_in(slots)) {
                return Ok(memory);
            }
            let mut tensor = view.source_in(slots).in_memory()?;
            if tensor.dtype() == DType::Str {
                encoded.push(strings.encode(tensor)?);
                tensor = &encoded[encoded.len() - 1];
            }
            assert!(!matches!(view.source, Source::Buffer(buffer) if buffer.bytes() != tensor.bytes().len()));
            Ok(tensor.bytes().as_ptr().cast_mut())
        };
        let borrowed: Vec<*mut u8> = self.borrowed.iter().map(&mut borrow).collect::<Result<_>>()?;
        let mut exports: Vec<Block> =
            self.plan.exports.iter().map(|b| Block::zeroed(b.bytes())).collect::<Result<_>>()?;
        // Memory that is full of NaN lets tests see any read of what was not written.
        if vulkan::is_validating() {
            exports
                .iter_mut()
                .map(|block| &mut block[..])
                .chain([&mut arena[..self.memory.size]])
                .for_each(|bytes| bytes.fill(!0));
        }
        let export_pointers: Vec<*mut u8> = exports.iter_mut().map(|block| block.as_mut_ptr()).collect();
        let arena = arena.as_mut_ptr();

        let mut pointers = Vec::new();
        while goes_on(&export_pointers)? {
            for (index, (step, kernel)) in self.plan.steps.iter().zip(&self.kernels).enumerate() {
                watch.begin_step(index);
                pointers.clear();
                pointers.extend(self.locations[index].iter().map(|&location| match location {
                    Location::Arena(offset) => arena.wrapping_add(offset),
                    Location::Borrowed(index) => borrowed[index],
                    Location::Export(index) => export_pointers[index],
                    Location::Held => std::ptr::null_mut(),
                }));
                let scratch = arena.wrapping_add(self.memory.scratch[index]);
                // SAFETY: each pointer is to the whole source of its view, which lowering found to be in bounds
                // and the passes keep so. The memory plan keeps the output and the scratch apart from the rest.
                let context = unsafe { Context::new(&pointers, scratch, &self.pool) };
                interrupt::skipping_tasks(|| kernel.run(&context)).map_err(|error| step.blame(error))?;
            }
        }

        for (&buffer, block) in self.plan.exports.iter().zip(exports) {
            let Buffer { dtype, len, .. } = buffer;
            let tensor = if dtype == DType::Str {
                strings.decode(buffer, &block)?
            } else {
                Tensor::from_block(dtype, &[len], block)
            };
            slots.insert(buffer, tensor);
        }
        Ok(())
    }
}
