//! The dispatches of a recurrent cell. A narrow one stays in one workgroup for many turns, and a wide one takes a
//! dispatch for each phase of each turn.

use std::ops::Range;

use minijinja::{Value, context};

use super::templates::{Template, templates};
use crate::gpu::device::Target;
use crate::gpu::launch::THREADS;
use crate::gpu::launch::formula;
use crate::gpu::launch::{Binding, Launch};
use crate::gpu::weights::{Form, Packing};
use crate::plan::Recurrent;
use crate::program::{Cell, CellOperand, Op, Step, View};
use crate::tensor::ComputeType;

pub const TEMPLATES: &[Template] = templates! {
    "kernels/recurrent": [recurrent]
};

/// The most turns in a submission. A turn takes some microseconds, however little it computes.
pub const TURNS_A_SUBMISSION: f64 = 16_384.0;
/// Units in a workgroup of a wide cell, and columns in a panel of the weights.
const PANEL: usize = 32;
/// The most vectors of sums in a workgroup, which take 8 KiB of the 16 that every device shares.
const MOST_SUMS: usize = 512;

/// How the invocations of a workgroup divide its work.
#[derive(Clone, Copy)]
struct Tiling {
    is_persistent: bool,
    units: usize,
    rows: usize,
    /// Parts of the depth.
    slices: usize,
}

impl Tiling {
    fn choose(sizes: &Recurrent, target: &Target) -> Self {
        let is_persistent = is_persistent(sizes);
        let units = if is_persistent { sizes.units } else { PANEL };
        // Rows that share a workgroup share its loads of the weights.
        let fills_device =
            |rows: &usize| sizes.groups * sizes.units.div_ceil(units) * (sizes.rows / rows) >= target.cores;
        let rows = [4, 2].into_iter().find(fills_device).unwrap_or(1);
        let most = (MOST_SUMS / rows).min(target.info.max_threads) / units;
        let slices = if target.info.is_software() { 1 } else { most.min(sizes.units / 16).max(1) };
        Self { is_persistent, units, rows, slices }
    }
}

/// Whether the states stay in a workgroup from turn to turn. If not, they go round through the output.
pub fn is_persistent(sizes: &Recurrent) -> bool {
    sizes.units <= THREADS
}

/// The dispatches of one round. The first says how many rounds there are.
pub fn launches(step: &Step, cell: &Cell, target: &Target) -> Vec<Launch> {
    let sizes = Recurrent::new(step);
    let tiling = Tiling::choose(&sizes, target);
    let phases = cell.phases.len();
    if tiling.is_persistent {
        let stretch = target.max_iterations() / (phases * (sizes.units + tiling.rows * tiling.slices + 2));
        vec![launch(step, cell, &sizes, tiling, 0..phases, stretch, target)]
    } else {
        (0..phases).map(|phase| launch(step, cell, &sizes, tiling, phase..phase + 1, 1, target)).collect()
    }
}

/// It does `phases` of `stretch` turns.
fn launch(
    step: &Step,
    cell: &Cell,
    sizes: &Recurrent,
    tiling: Tiling,
    phases: Range<usize>,
    stretch: usize,
    target: &Target,
) -> Launch {
    let workgroups = sizes.groups * sizes.rows.div_ceil(tiling.rows) * sizes.units.div_ceil(tiling.units);
    let mut launch = Launch::new("recurrent", workgroups);
    let form = if tiling.is_persistent { "persistent" } else { "stepwise" };
    launch.variant = format!("recurrent:{form}:{}x{}:{}", tiling.rows, tiling.units, tiling.slices);
    launch.repeat(sizes.turns.div_ceil(stretch));
    launch.parameter("turns", sizes.turns);
    launch.parameter("groups", sizes.groups);
    launch.parameter("rows", sizes.rows);

    // These words are few enough for every device's push constants, which `repeat` needs.
    let views =
        [("inputs", Cell::INPUTS, 4), ("initial", Cell::INITIAL, 3), ("parameters", Cell::PARAMETERS, 2)];
    let live = step.inputs.get(Cell::LIVE).map(|view| ("live", view, 3));
    let views = views.map(|(name, index, axes)| (name, &step.inputs[index], axes));
    for (name, view, axes) in views.into_iter().chain(live).chain([("output", &step.output, 4)]) {
        let start = launch.bind_view(name, view, false, name == "output");
        launch.parameter(format!("{name}_base"), view.layout.offset - start);
        (0..axes).for_each(|axis| launch.parameter(format!("{name}{axis}"), view.layout.strides[axis]));
    }
    bind_weights(&mut launch, step, sizes, target);

    launch.define("has_live", live.is_some());
    launch.define("stretch", stretch);
    launch.define("units", sizes.units);
    launch.define("gates", sizes.gates);
    launch.define("states", sizes.states);
    launch.define("is_persistent", tiling.is_persistent);
    launch.define("across", tiling.units);
    launch.define("band", tiling.rows);
    launch.define("slices", tiling.slices);
    launch.key.types.insert(ComputeType::I32.name());
    launch.define("phases", Value::from_iter(phases.map(|index| describe(cell, index))));
    launch
}

fn bind_weights(launch: &mut Launch, step: &Step, sizes: &Recurrent, target: &Target) {
    let view = &step.inputs[Cell::WEIGHTS];
    if let Some(constant) = view.constant() {
        let (form, element) =
            if target.may_round(view.dtype) { (Form::F16, "f16") } else { (Form::Plain, "f32") };
        let packing = Packing { form, ..packing(sizes) };
        launch.define("panel", packing.width);
        launch.bind_as("weights", Binding::Packed(constant.clone(), packing), element, false);
    } else {
        let start = launch.bind_view("weights", view, false, false);
        launch.define("panel", 0);
        launch.parameter("weights_base", view.layout.offset - start);
        (0..4).for_each(|axis| launch.parameter(format!("weights{axis}"), view.layout.strides[axis]));
    }
}

pub fn packing(sizes: &Recurrent) -> Packing {
    Packing { panels: sizes.weights.clone(), width: sizes.units.min(PANEL), form: Form::Plain }
}

/// The inputs for `len` indices of the output's `axis`, from `start`. Later turns start from the output.
pub fn inputs_of_part(step: &Step, axis: usize, start: usize, len: usize) -> Option<Vec<View>> {
    // The same axis in each input that has it.
    let axes = match axis {
        0 => [Some(0), None, None, None, Some(0)],
        2 => [Some(1), Some(0), Some(1), Some(1), Some(1)],
        3 => [Some(2), None, Some(2), None, Some(2)],
        _ => return None,
    };
    let mut inputs = step.inputs.clone();
    for (view, axis) in inputs.iter_mut().zip(axes) {
        if let Some(axis) = axis {
            view.layout = view.layout.slice(axis, start, len, 1);
        }
    }
    if axis == 0 && start > 0 {
        inputs[Cell::INITIAL] =
            step.output.with_layout(step.output.layout.slice(0, start - 1, 1, 1).axes(1..5));
    }
    Some(inputs)
}

/// A phase as the template reads it. Attributes fix its literals, so they are compiled in.
fn describe(cell: &Cell, index: usize) -> Value {
    let phase = &cell.phases[index];
    let state = |state: usize| format!("state(at, {state}, {})", cell.is_fresh(state, index));
    let load = |&operand: &CellOperand| match operand {
        CellOperand::Product(gate) => format!("sums[{}]", gate - phase.gates.start),
        CellOperand::Input(gate) => format!("input(at, {gate})"),
        CellOperand::State(which) => state(which),
        CellOperand::Parameter(which) => format!("parameter(at, {which})"),
    };
    let mut statements = formula::statements("", &phase.formula, 0);
    statements.truncate(phase.formula.code.len());
    for (at, instr) in phase.formula.code.iter().enumerate() {
        if let Op::Literal(value) = instr.op {
            statements[at] = format!("let t{at} = from_bits({}u);", (value.to_f64() as f32).to_bits());
        }
    }
    context! {
        statements,
        left => state(phase.left),
        gates => Vec::from_iter(phase.gates.clone()),
        operands => Vec::from_iter(phase.operands.iter().map(load)),
        writes => Value::from_iter(phase.writes.iter().map(|&(state, reg)| context! { state, reg })),
    }
}
