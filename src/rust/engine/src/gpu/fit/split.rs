//! Cuts a step that exceeds the device's binding range, or the time of a submission, into steps that fit.

use crate::gpu::device::Target;
use crate::gpu::kernels::recurrent;
use crate::gpu::kernels::region;
use crate::gpu::kernels::sliding::is_depthwise;
use crate::gpu::launch::{BINDING_STEP, bound_range};
use crate::gpu::weights::codes;
use crate::gpu::weights::{Form, Packing};
use crate::plan::{Product, Recurrent};
use crate::program::{Cell, Pass, Prim, Step};
use crate::tensor::Tensor;

/// `None` if no cut of the output helps, as when one reduction spans more than the range.
pub fn to_fit(step: Step, target: &Target) -> Option<Vec<Step>> {
    let mut fitting = Vec::new();
    let mut waiting = vec![step];
    while let Some(step) = waiting.pop() {
        let over = excess(&step, target);
        if over == 0 {
            match quicker_halves(&step, target) {
                Some([first, second]) => waiting.extend([second, first]),
                None => fitting.push(step),
            }
            continue;
        }
        let cuts = (0..step.output.layout.rank()).filter_map(|axis| halves(&step, axis));
        let worse = |halves: &[Step; 2]| excess(&halves[0], target).max(excess(&halves[1], target));
        // A cut that gains little would only multiply the steps.
        let [first, second] = cuts.min_by_key(worse).filter(|halves| worse(halves) < over - over / 8)?;
        waiting.extend([second, first]);
    }
    Some(fitting)
}

/// Its time, counted in multiply-adds.
pub fn work(step: &Step, work_a_submission: f64) -> f64 {
    let outputs = step.output.layout.len() as f64;
    let reads = match &step.prim {
        Prim::Pool(_, window) => window.iter().fold(outputs, |reads, axis| reads * axis.taps as f64),
        Prim::Reduce(_) => step.inputs[0].layout.len() as f64,
        _ => 0.0,
    };
    let turns = if let Prim::Recurrent(_) = step.prim { step.output.shape()[0] as f64 } else { 0.0 };
    step.multiply_adds()
        + 4.0 * reads
        + 16.0 * outputs
        + turns / recurrent::TURNS_A_SUBMISSION * work_a_submission
}

/// For a step that would outlast two submissions. The last axis stays whole, and so do the weights.
fn quicker_halves(step: &Step, target: &Target) -> Option<[Step; 2]> {
    let is_long = work(step, target.work_a_submission) > 2.0 * target.work_a_submission
        && !matches!(step.prim, Prim::Scatter(_));
    let axes = 0..step.output.layout.rank().saturating_sub(1);
    axes.filter(|_| is_long).find_map(|axis| halves(step, axis))
}

/// The bytes by which the step's bindings exceed the range, added up.
fn excess(step: &Step, target: &Target) -> usize {
    let bound = step.views().enumerate().map(|(index, view)| match step.prim {
        // Its kernel takes the data a part at a time.
        Prim::Gather if index == 0 => 0,
        // `supports` has found room for its codes.
        Prim::GroupedMatMul if view.constant().and_then(Tensor::quantized).is_some() => 0,
        Prim::Append { stride, most } if index == step.reads().count() => {
            view.compute_type().size() * (bound_range(view).len() + most * stride)
        }
        // So do these, with the images that a filter's gradient sums over.
        Prim::RegionConv(window) if window.pass == Pass::Filter && index < step.inputs.len() => {
            4 * (BINDING_STEP + bound_range(&region::depths(view, 0..1)).len())
        }
        Prim::MatMul | Prim::Conv(_) if index == 1 && view.constant().is_some() => {
            let product = Product::new(step);
            let matrix = view.constant().and_then(Tensor::quantized);
            if let Some(matrix) = matrix.filter(|matrix| product.right.first_column(matrix).is_some()) {
                return codes::bytes(&Packing::new(&product, Form::Codes), matrix);
            }
            let padded = product.batches.next_multiple_of(4) * product.depth;
            view.compute_type().size()
                * if is_depthwise(step, &product) {
                    padded
                } else {
                    Packing::new(&product, Form::Plain).len()
                }
        }
        Prim::Recurrent(_) if index == Cell::WEIGHTS && view.constant().is_some() => {
            4 * recurrent::packing(&Recurrent::new(step)).len()
        }
        _ => view.compute_type().size() * bound_range(view).len(),
    });
    bound.map(|bytes| bytes.saturating_sub(target.info.max_binding_bytes)).sum()
}

fn halves(step: &Step, axis: usize) -> Option<[Step; 2]> {
    let size = step.output.shape()[axis];
    // Groups stay whole, and so do vectors of four where there are several.
    let unit = match &step.prim {
        Prim::Conv(window) if axis > window.len() && step.inputs[1].shape()[0] > 1 => {
            size / step.inputs[1].shape()[0]
        }
        Prim::RegionConv(_) if axis == 3 && (2..size).contains(&step.inputs[0].shape()[3]) => {
            size / step.inputs[0].shape()[3]
        }
        _ if size >= 8 => 4,
        _ => 1,
    };
    let middle = Some(size / unit / 2 * unit).filter(|&middle| middle > 0)?;
    Some([part(step, axis, 0, middle)?, part(step, axis, middle, size - middle)?])
}

/// The step that computes `len` indices of the output's `axis`, from `start`.
fn part(step: &Step, axis: usize, start: usize, len: usize) -> Option<Step> {
    let mut part = step.clone();
    let last = step.output.layout.rank() - 1;
    let mut cut = |input: usize, axis: usize, start: usize, len: usize| {
        part.inputs[input].layout = step.inputs[input].layout.slice(axis, start, len, 1);
    };
    match &mut part.prim {
        Prim::Rows(_) if axis == last => return None,
        Prim::Scatter(_) if axis >= step.inputs[0].layout.rank() => return None,
        Prim::Recurrent(_) => part.inputs = recurrent::inputs_of_part(step, axis, start, len)?,
        Prim::MatMul if axis + 1 >= last => cut(axis + 1 - last, axis, start, len),
        Prim::Attention { .. } if axis == last => cut(2, axis, start, len),
        Prim::Attention { .. } if axis + 1 == last => {
            std::iter::once(0).chain(3..step.inputs.len()).for_each(|input| cut(input, axis, start, len));
        }
        Prim::Conv(window) | Prim::Pool(_, window) if (1..last).contains(&axis) => {
            let window = &mut window[axis - 1];
            let size = step.inputs[0].shape()[axis] as isize;
            let first = window.position(start, 0).clamp(0, size - 1);
            let end = (window.position(start + len - 1, window.taps - 1) + 1).clamp(first + 1, size);
            window.before = first - window.position(start, 0);
            cut(0, axis, first as usize, (end - first) as usize);
        }
        Prim::RegionConv(window) => window.restrict(step, axis, start..start + len, cut),
        Prim::Conv(_) if axis == 0 => cut(0, 0, start, len),
        Prim::Conv(_) => match *step.inputs[1].shape() {
            [1, ..] => cut(1, last + 1, start, len),
            [.., channels, filters] => {
                cut(0, last, start / filters * channels, len / filters * channels);
                cut(1, 0, start / filters, len / filters);
            }
            _ => return None,
        },
        _ => (0..step.inputs.len()).for_each(|input| cut(input, axis, start, len)),
    }
    for view in part.operands.iter_mut().chain([&mut part.output]) {
        view.layout = view.layout.slice(axis, start, len, 1);
    }
    Some(part)
}
