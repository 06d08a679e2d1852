//! A loop as a stage of a specialization: its body on one back end, or else a part at a time.

use std::cell::OnceCell;
use std::sync::Arc;

use super::backends::{Backends, Part};
use crate::Result;
use crate::error::catching;
use crate::passes;
use crate::plan::{Backend, Body, StepInfo, Stopwatch, Turns};
use crate::program::{LoopPorts, Repeat, Slots};
use crate::tensor::Tensor;

/// Where a run only finds the plan, its inputs may be placeholders, for which a condition may hold for ever.
const MOST_TURNS_FOR_A_PLAN: u64 = 100_000;

pub struct Repeated {
    ports: LoopPorts,
    way: Way,
    /// Of the latest run.
    pub turns: usize,
}

enum Way {
    /// With the steps that the first timed run has described.
    Whole(Box<dyn Body>, OnceCell<Arc<[StepInfo]>>),
    /// Values cross between the parts, and between the turns, in host memory.
    Parts(Vec<Part>),
}

impl Repeated {
    pub fn new(Repeat { body, ports }: Repeat, backends: &mut Backends) -> Result<Self> {
        let body = backends.optimized(body)?;
        let on_gpu = |step| backends.gpu.as_ref().is_some_and(|gpu| gpu.can_run(step));
        let gpu_steps = body.steps.iter().filter(|step| on_gpu(step)).count();
        let is_all_on_gpu = gpu_steps == body.steps.len() && backends.statistics.is_none();
        let closed = passes::close_loop(body.clone(), &ports.carried, backends.optimize);
        let whole = match (&mut backends.gpu, &mut backends.cpu) {
            (Some(gpu), _)
                if is_all_on_gpu
                    && !closed.steps.is_empty()
                    && closed.steps.iter().all(|step| gpu.can_run(step)) =>
            {
                Some(gpu.compile_body(closed, &ports)?)
            }
            (_, Some(cpu)) if gpu_steps == 0 || closed.steps.is_empty() => {
                Some(cpu.compile_body(closed, &ports)?)
            }
            _ => None,
        };
        let way = match whole {
            Some(body) => Way::Whole(body, OnceCell::new()),
            None => Way::Parts(backends.placed(body)?),
        };
        Ok(Self { ports, way, turns: 0 })
    }

    /// Returns whether the later stages still hold.
    pub fn run(&mut self, slots: &mut Slots, watch: &mut Stopwatch, is_for_a_plan: bool) -> Result<bool> {
        for value in &self.ports.carried {
            slots.insert(value.current, value.initial.pick(slots)?);
        }
        let is_limited = is_for_a_plan && self.ports.has_condition();
        let mut turns =
            Turns::new(&self.ports, slots, if is_limited { MOST_TURNS_FOR_A_PLAN } else { u64::MAX })?;
        match &mut self.way {
            Way::Whole(body, steps) => {
                let outcome = catching(|| body.run(slots, &mut turns, watch));
                watch.end_part(|| steps.get_or_init(|| body.describe().into()).clone());
                outcome?;
            }
            Way::Parts(parts) => {
                while turns.remaining() > 0 {
                    run_turn(parts, &self.ports, slots, &mut turns, watch)?;
                }
            }
        }
        for port in
            self.ports.fed.iter().map(|port| port.0).chain(self.ports.drained.iter().map(|port| port.0))
        {
            slots.remove(&port);
        }
        let before = std::mem::replace(&mut self.turns, turns.finish(slots)?);
        Ok(before == self.turns || !self.ports.is_counted)
    }

    pub fn describe(&self) -> Vec<StepInfo> {
        match &self.way {
            Way::Whole(body, _) => body.describe(),
            Way::Parts(parts) => parts.iter().flat_map(|part| part.executable.describe()).collect(),
        }
    }
}

fn run_turn(
    parts: &mut [Part],
    ports: &LoopPorts,
    slots: &mut Slots,
    turns: &mut Turns,
    watch: &mut Stopwatch,
) -> Result<()> {
    for &(port, _) in &ports.fed {
        let fill = |bytes: &mut [u8]| {
            turns.feed(port, bytes);
            Ok(())
        };
        slots.insert(port, Tensor::build(port.dtype, &[port.len], fill)?);
    }
    parts.iter_mut().try_for_each(|part| part.run(slots, watch))?;
    for (index, (port, _)) in ports.drained.iter().enumerate() {
        turns.drain(index, slots[port].bytes())?;
    }
    for value in &ports.carried {
        let next = slots.remove(&value.next).expect("the body exports it");
        slots.insert(value.current, next);
    }
    turns.advance(1)
}
