//! The launches and pipelines of each step, kept for the model's next plan.
//!
//! A decoder brings new shapes with each token, but most of its steps stay exactly as they were.

use std::rc::Rc;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use vulkan::Pipeline;

use super::Gpu;
use crate::gpu::compile;
use crate::gpu::kernels;
use crate::gpu::launch::{Binding, Launch, is_narrow};
use crate::gpu::weights::Form;
use crate::plan::StepInfo;
use crate::plan::winograd::share_of_work;
use crate::program::Step;
use crate::tensor::DType;
use crate::{Result, interrupt};

pub struct Prepared {
    pub step: Step,
    pub launches: Vec<Launch>,
    /// One for each launch.
    pub pipelines: Vec<Arc<Pipeline>>,
}

impl Prepared {
    /// All but its place among the others.
    pub fn describe(&self) -> StepInfo {
        let first = &self.launches[0];
        let is_f16 =
            |binding: &Binding| matches!(binding, Binding::Packed(_, packing) if packing.form == Form::F16);
        let has_f16_weights = first.bindings.iter().any(is_f16);
        let has_f16 = has_f16_weights || first.has("computes_in_f16") || self.step.views().any(is_narrow);
        let is_winograd = first.variant.starts_with("winograd:");
        let mut info = StepInfo::of(&self.step);
        if has_f16_weights {
            info.count_weights_as_f16(&self.step);
        }
        StepInfo {
            on_gpu: true,
            precision: if has_f16 { DType::F16 } else { DType::F32 },
            dispatches: first.rounds * self.launches.len(),
            share_of_work: if is_winograd { share_of_work(&info.shape) } else { 1.0 },
            variant: first.variant.clone(),
            problem: first.problem.clone(),
            ..info
        }
    }
}

/// The latest step that started to write at each place of each buffer.
pub type Recent = FxHashMap<(usize, isize), Rc<Prepared>>;

/// The parts of a Concat start at other places for each length, so the table would otherwise grow without end.
const MOST_RECENT: usize = 8192;

pub fn prepare(steps: &[Step], gpu: &mut Gpu) -> Result<Vec<Rc<Prepared>>> {
    let key = |step: &Step| (step.target().id, step.output.layout.offset);
    let recall = |step| gpu.recent.get(&key(step)).filter(|known| known.step == *step).cloned();
    let mut all: Vec<Option<Rc<Prepared>>> = steps.iter().map(recall).collect();

    let new = interrupt::heeding(0..steps.len()).filter(|&index| all[index].is_none());
    let new: Vec<_> = new.map(|index| (index, kernels::launches(&steps[index], &gpu.target))).collect();
    let mut compiled =
        compile::pipelines(&gpu.device, &gpu.pool, &Vec::from_iter(new.iter().flat_map(|own| &own.1)))?
            .into_iter();
    if gpu.recent.len() > MOST_RECENT {
        gpu.recent.clear();
    }
    for (index, launches) in new {
        let step = steps[index].clone();
        let pipelines = compiled.by_ref().take(launches.len()).collect();
        let prepared = all[index].insert(Rc::new(Prepared { step, launches, pipelines }));
        gpu.recent.insert(key(&prepared.step), prepared.clone());
    }
    Ok(all.into_iter().flatten().collect())
}
