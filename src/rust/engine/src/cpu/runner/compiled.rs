//! A program with its kernels and its memory, and the running of it.

use std::cell::RefCell;
use std::ops::Range;
use std::ptr::slice_from_raw_parts_mut;
use std::rc::Rc;
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::{cache, choice};
use crate::cpu::kernel;
use crate::cpu::kernel::{Context, Kernel};
use crate::cpu::operands::Resources;
use crate::plan::{ChainLap, Executable, Memory, Plan, StepInfo, Stopwatch, Timing, Wave};
use crate::program::{Buffer, Program, Slots, Step, Strings, View};
use crate::tensor::{Block, DType, Tensor};
use crate::threads::Pool;
use crate::{Result, interrupt};

pub struct Compiled {
    plan: Plan,
    waves: Vec<Wave>,
    kernels: Vec<Box<dyn Kernel>>,
    /// Of each view of each step.
    locations: Vec<Vec<Location>>,
    borrowed: Vec<View>,
    memory: Memory,
    arena: Rc<RefCell<Block>>,
    pool: Arc<Pool>,
    /// For the steps of a chain.
    one_thread: Arc<Pool>,
}

#[derive(Clone, Copy)]
enum Location {
    Arena {
        offset: usize,
        bytes: usize,
    },
    /// A constant or an import, which is read where it is.
    Borrowed(usize),
    Export(usize),
    /// A constant that the kernel has packed.
    Held,
}

impl Compiled {
    pub fn new(program: Program, resources: &mut Resources, arena: Rc<RefCell<Block>>) -> Result<Self> {
        let (plan, waves) = Plan::for_threads(program, resources.pool.threads());
        let choose = |step| interrupt::check().and_then(|()| choice::choose(step, resources));
        let kernels: Vec<_> = plan.steps.iter().map(choose).collect::<Result<_>>()?;
        let scratch: Vec<usize> = kernels.iter().map(|kernel| kernel.scratch_bytes()).collect();
        let memory = Memory::new(&plan, &scratch, false);
        let (locations, borrowed) = locate(&plan, &kernels, &memory);
        let pool = resources.pool.clone();
        Ok(Self {
            plan,
            waves,
            kernels,
            locations,
            borrowed,
            memory,
            arena,
            pool,
            one_thread: Pool::shared(1),
        })
    }

    /// Runs the steps again and again while `goes_on` says so. It is given the memory of each export.
    pub fn run_while(
        &self,
        slots: &mut Slots,
        watch: &mut Stopwatch,
        mut goes_on: impl FnMut(&[*mut [u8]]) -> Result<bool>,
    ) -> Result<()> {
        let mut arena = self.arena.borrow_mut();
        grow(&mut arena, self.memory.size)?;
        let mut strings = Strings::default();
        let mut encoded = Vec::new();
        let borrow = |view| borrow(view, slots, &mut strings, &mut encoded);
        let borrowed: Vec<_> = self.borrowed.iter().map(borrow).collect::<Result<_>>()?;
        let mut exports: Vec<Block> =
            self.plan.exports.iter().map(|b| Block::zeroed(b.bytes())).collect::<Result<_>>()?;
        // Memory that is full of NaN lets tests see any read of what was not written.
        if vulkan::is_validating() {
            arena[..self.memory.size].fill(!0);
            exports.iter_mut().for_each(|block| block.fill(!0));
        }

        let run = Run {
            steps: &self.plan.steps,
            kernels: &self.kernels,
            locations: &self.locations,
            scratch: &self.memory.scratch,
            arena: arena.as_mut_ptr(),
            borrowed,
            exports: exports.iter_mut().map(|block| std::ptr::from_mut(&mut block[..])).collect(),
        };
        while goes_on(&run.exports)? {
            self.waves.iter().try_for_each(|wave| self.run_wave(&run, wave, watch))?;
        }

        for (&buffer, block) in self.plan.exports.iter().zip(exports) {
            let tensor = match buffer.dtype {
                DType::Str => strings.decode(buffer, &block)?,
                dtype => Tensor::from_block(dtype, &[buffer.len], block),
            };
            slots.insert(buffer, tensor);
        }
        Ok(())
    }

    fn run_wave(&self, run: &Run, wave: &Wave, watch: &mut Stopwatch) -> Result<()> {
        if let [only] = &wave[..] {
            watch.begin_step(only.start);
            return run.step(only.start, &self.pool);
        }
        let is_timed = watch.timing() == Timing::Steps;
        let outcomes: Vec<OnceLock<_>> = wave.iter().map(|_| OnceLock::new()).collect();
        let one_thread = &self.one_thread;
        self.pool.run(wave.len(), &|index| {
            outcomes[index].get_or_init(|| run.chain(wave[index].clone(), one_thread, is_timed));
        });
        let (laps, results): (Vec<_>, Vec<_>) = outcomes.into_iter().filter_map(OnceLock::into_inner).unzip();
        watch.chains_ran(laps.concat());
        results.into_iter().collect()
    }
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
                share_of_work: kernel.share_of_work(),
                precision: kernel.precision(),
                ..StepInfo::of(step)
            })
            .collect()
    }
}

/// Makes the arena hold `size` bytes at least. It gets some to spare if there is the memory, and loses its contents.
fn grow(arena: &mut Block, size: usize) -> Result<()> {
    if arena.len() < size {
        let ample = size.max(arena.len() * 3 / 2);
        *arena = Block::default();
        *arena = Block::lasting(ample).or_else(|_| Block::lasting(size))?;
    }
    Ok(())
}

/// Where each view of each step is, and the views that are borrowed.
fn locate(plan: &Plan, kernels: &[Box<dyn Kernel>], memory: &Memory) -> (Vec<Vec<Location>>, Vec<View>) {
    let exports: FxHashMap<Buffer, usize> = plan.exports.iter().copied().zip(0..).collect();
    let mut borrowed = Vec::new();
    let mut of_view = |view: &View, is_held: bool| match view.buffer() {
        None if is_held => Location::Held,
        Some(buffer) if memory.offsets.contains_key(&buffer) => {
            Location::Arena { offset: memory.offsets[&buffer], bytes: buffer.bytes() }
        }
        Some(buffer) if exports.contains_key(&buffer) => Location::Export(exports[&buffer]),
        _ => {
            borrowed.push(view.clone());
            Location::Borrowed(borrowed.len() - 1)
        }
    };
    let of_step = |(step, kernel): (&Step, &dyn Kernel)| {
        let own = |(index, view)| of_view(view, kernel.held_view() == Some(index));
        step.views().enumerate().map(own).collect()
    };
    (plan.steps.iter().zip(kernels.iter().map(Box::as_ref)).map(of_step).collect(), borrowed)
}

/// The memory of a view's source. Strings are numbered first, into a tensor that `encoded` keeps.
fn borrow(view: &View, slots: &Slots, strings: &mut Strings, encoded: &mut Vec<Tensor>) -> Result<*mut [u8]> {
    let needed = kernel::source_len(view) * view.compute_type().size();
    if let Some(memory) = cache::memory_of(view.source_in(slots)) {
        assert!(memory.len() >= needed, "a cache is smaller than its buffer");
        return Ok(memory);
    }
    let mut tensor = view.source_in(slots).in_memory()?;
    if tensor.dtype() == DType::Str {
        encoded.push(strings.encode(tensor)?);
        tensor = &encoded[encoded.len() - 1];
    }
    assert_eq!(tensor.bytes().len(), needed, "a tensor differs from its buffer");
    Ok(std::ptr::from_ref(tensor.bytes()).cast_mut())
}

/// The steps and the memory of one run.
struct Run<'a> {
    steps: &'a [Step],
    kernels: &'a [Box<dyn Kernel>],
    locations: &'a [Vec<Location>],
    scratch: &'a [usize],
    arena: *mut u8,
    borrowed: Vec<*mut [u8]>,
    exports: Vec<*mut [u8]>,
}

// SAFETY: steps that run at the same time neither write the same elements, nor read what another writes.
unsafe impl Sync for Run<'_> {}

impl Run<'_> {
    fn step(&self, index: usize, pool: &Pool) -> Result<()> {
        let memory_at = |&location: &Location| match location {
            Location::Arena { offset, bytes } => {
                slice_from_raw_parts_mut(self.arena.wrapping_add(offset), bytes)
            }
            Location::Borrowed(index) => self.borrowed[index],
            Location::Export(index) => self.exports[index],
            Location::Held => slice_from_raw_parts_mut(std::ptr::dangling_mut::<u64>().cast(), 0),
        };
        let sources: SmallVec<[_; 8]> = self.locations[index].iter().map(memory_at).collect();
        let scratch = self.arena.wrapping_add(self.scratch[index]);
        // SAFETY: each is the whole source of its view, which was found to be in bounds after the last pass.
        // The memory plan keeps the output and the scratch apart from all else that is in use.
        let context = unsafe { Context::new(&sources, scratch, pool) };
        let outcome = interrupt::skipping_tasks(|| self.kernels[index].run(&context));
        outcome.map_err(|error| self.steps[index].blame(error))
    }

    /// It ends at the first step that fails.
    fn chain(&self, mut rows: Range<usize>, pool: &Pool, is_timed: bool) -> (Vec<ChainLap>, Result<()>) {
        let mut laps = Vec::new();
        let mut since = is_timed.then(Instant::now);
        let outcome = rows.try_for_each(|row| {
            let outcome = self.step(row, pool);
            if let Some(start) = &mut since {
                let end = Instant::now();
                laps.push(ChainLap { row, thread: Pool::current_thread(), start: *start, end });
                *start = end;
            }
            outcome
        });
        (laps, outcome)
    }
}
