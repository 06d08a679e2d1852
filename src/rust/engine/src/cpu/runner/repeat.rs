//! A loop's body on the CPU. Its carried values stay where they are from the first turn to the last.

use super::Cpu;
use super::compiled::Compiled;
use crate::Result;
use crate::plan::{Body, Executable, Pinned, StepInfo, Stopwatch, Turns};
use crate::program::{LoopPorts, Program, Slots};
use crate::tensor::Tensor;

struct Repeated {
    /// It exports what `pinned` says is changing, in that order.
    compiled: Compiled,
    pinned: Pinned,
}

impl Cpu {
    /// `body` writes its carried values in place.
    pub fn compile_body(&mut self, body: Program, ports: &LoopPorts) -> Result<Box<dyn Body>> {
        let pinned = Pinned::new(&body.steps, ports);
        let compiled = self.prepare(Program { exports: pinned.changing(), ..body })?;
        Ok(Box::new(Repeated { compiled, pinned }))
    }
}

impl Body for Repeated {
    fn run(&mut self, slots: &mut Slots, turns: &mut Turns, watch: &mut Stopwatch) -> Result<()> {
        let Pinned { carried, fed, drained, .. } = &self.pinned;
        let initial: Vec<Tensor> = carried.iter().map(|buffer| slots[buffer].clone()).collect();
        let mut has_started = false;
        self.compiled.run_while(slots, watch, |exports| {
            let bytes = |at: usize| {
                let export: *mut [u8] = exports[at];
                // SAFETY: the pointer is to the whole of its export, and no step runs meanwhile.
                unsafe { &mut *export }
            };
            if has_started {
                for index in 0..drained.len() {
                    turns.drain(index, bytes(carried.len() + fed.len() + index))?;
                }
                turns.advance(1)?;
            } else {
                for (index, value) in initial.iter().enumerate() {
                    value.with_bytes(|from| bytes(index).copy_from_slice(from))?;
                }
                has_started = true;
            }
            if turns.remaining() == 0 {
                return Ok(false);
            }
            for (index, port) in fed.iter().enumerate() {
                turns.feed(*port, bytes(carried.len() + index));
            }
            Ok(true)
        })
    }

    fn describe(&self) -> Vec<StepInfo> {
        self.compiled.describe()
    }
}
