//! The launches and pipelines of each step, kept for the model's next plan.
//!
//! A decoder brings new shapes with each token, but most of its steps stay exactly as they were.

use std::rc::Rc;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use vulkan::Pipeline;

use super::launch::Launch;
use super::{Gpu, compiler, kernels};
use crate::program::Step;
use crate::{Result, interrupt};

pub struct Prepared {
    step: Step,
    pub launches: Vec<Launch>,
    /// One for each launch.
    pub pipelines: Vec<Arc<Pipeline>>,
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
        compiler::pipelines(gpu, &Vec::from_iter(new.iter().flat_map(|own| &own.1)))?.into_iter();
    if gpu.recent.len() > MOST_RECENT {
        gpu.recent.clear();
    }
    for (index, launches) in new {
        let (step, pipelines) = (steps[index].clone(), compiled.by_ref().take(launches.len()).collect());
        let prepared = all[index].insert(Rc::new(Prepared { step, launches, pipelines }));
        gpu.recent.insert(key(&prepared.step), prepared.clone());
    }
    Ok(all.into_iter().flatten().collect())
}
