//! From a segment's program to its executables: the passes, placement, and the back ends.

use std::cell::OnceCell;
use std::sync::Arc;

use super::{Device, Options};
use crate::Result;
use crate::cpu::Cpu;
use crate::error::catching;
use crate::gpu::{Gpu, Statistics};
use crate::passes::{self, Joiner};
use crate::plan::{Backend, Executable, StepInfo, Stopwatch};
use crate::program::{Program, Slots, Step, reference};
use crate::tensor::cache::Holder;

pub struct Backends {
    /// Without it, the reference primitives.
    pub cpu: Option<Cpu>,
    pub gpu: Option<Gpu>,
    pub optimize: bool,
    joiner: Joiner,
    /// While they are gathered, the GPU only compiles, and the host runs its steps.
    pub statistics: Option<Vec<Statistics>>,
}

impl Backends {
    pub fn new(cpu: Cpu, gpu: Option<Gpu>, options: &Options) -> Self {
        Self {
            cpu: Some(cpu).filter(|_| options.device != Device::Reference),
            gpu,
            optimize: options.optimize,
            joiner: Joiner::default(),
            statistics: None,
        }
    }

    pub fn on_host(&mut self, program: Program) -> Result<Box<dyn Executable>> {
        match &mut self.cpu {
            Some(cpu) => cpu.compile(program),
            None => Ok(Box::new(program)),
        }
    }

    /// Whether a fused step may be made, and would stay on the model's device.
    pub fn has_kernel(&self, step: &Step) -> bool {
        self.optimize && self.gpu.as_ref().is_none_or(|gpu| gpu.can_run(step))
    }

    /// Whether products of bytes and their zero points have a kernel, which only the CPU has.
    pub fn multiplies_bytes(&self) -> bool {
        self.optimize && self.gpu.is_none() && self.cpu.as_ref().is_some_and(Cpu::multiplies_bytes)
    }

    /// What holds the model's caches, unless they cannot grow in place.
    pub fn holder(&self) -> Option<&dyn Holder> {
        match (&self.gpu, &self.cpu) {
            _ if !self.optimize || self.statistics.is_some() => None,
            (Some(gpu), _) => Some(gpu),
            (None, cpu) => cpu.as_ref().map(|cpu| cpu as &dyn Holder),
        }
    }

    pub fn optimized(&mut self, program: Program) -> Result<Program> {
        if !self.optimize {
            return Ok(passes::prune(program));
        }
        let mut program = passes::optimize(program);
        program = passes::fuse_attention(program, |step| self.has_kernel(step));
        program = passes::keep_read_rows(program);
        if self.gpu.is_some() {
            program = self.joiner.join_products(program)?;
        }
        Ok(program)
    }

    /// Each stretch of the program, compiled for its back end.
    pub fn placed(&mut self, program: Program) -> Result<Vec<Part>> {
        let stretches = passes::place(program, |step| self.gpu.as_ref().is_some_and(|gpu| gpu.can_run(step)));
        let mut parts = Vec::new();
        for (on_gpu, mut stretch) in stretches {
            if self.optimize {
                stretch = passes::write_in_place(stretch);
            }
            parts.push(Part { executable: self.compile(stretch, on_gpu)?, steps: OnceCell::new() });
        }
        Ok(parts)
    }

    fn compile(&mut self, program: Program, on_gpu: bool) -> Result<Box<dyn Executable>> {
        match (&mut self.gpu, &mut self.statistics) {
            (Some(gpu), None) if on_gpu => gpu.compile(program),
            (Some(gpu), Some(all)) if on_gpu => {
                all.extend(gpu.statistics(&program)?);
                self.on_host(program)
            }
            _ => self.on_host(program),
        }
    }
}

/// A program run by the reference primitives, which have no timers.
impl Executable for Program {
    fn run(&mut self, slots: &mut Slots, _: &mut Stopwatch) -> Result<()> {
        reference::run_program(self, slots)
    }

    fn describe(&self) -> Vec<StepInfo> {
        self.steps.iter().map(StepInfo::of).collect()
    }
}

pub struct Part {
    pub executable: Box<dyn Executable>,
    /// Made by the first timed run, and shared by the later ones.
    steps: OnceCell<Arc<[StepInfo]>>,
}

impl Part {
    pub fn run(&mut self, slots: &mut Slots, watch: &mut Stopwatch) -> Result<()> {
        let outcome = catching(|| self.executable.run(slots, watch));
        watch.end_part(|| self.steps.get_or_init(|| self.executable.describe().into()).clone());
        outcome
    }
}
