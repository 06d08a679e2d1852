//! Measures a device's roofline, by timing small models of the engine's own.

use std::sync::{Arc, Mutex, PoisonError};

use engine::Result;
use engine::graph::{Graph, Model, Node, Origin, Port, Spec, ValueId};
use engine::plan::{StepKind, Stopwatch, Timing};
use engine::session::{Options, Request, Session};
use engine::tensor::{DType, Tensor};

use crate::Peaks;

/// The fewest and the most runs of each model. Between them, it runs until its steps have taken this many
/// microseconds, so that a busy machine still gives some that were not disturbed.
const RUNS: (usize, usize, f64) = (4, 30, 1e5);
/// The sides of square products. Each is tried until one takes this many microseconds.
const PRODUCTS: ([usize; 5], f64) = ([192, 384, 768, 1536, 3072], 5e3);
/// The same for a pass over 32 and 128 MiB. A device that is quick with the first may have cached it.
const PASSES: ([usize; 2], f64) = ([2896, 5792], 1e3);

/// Once in a process for each `device`, which must name all that sets its speed.
pub fn peaks(device: &str, options: &Options) -> Result<Peaks> {
    static KNOWN: Mutex<Vec<(String, Peaks)>> = Mutex::new(Vec::new());
    let known = || KNOWN.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some((_, peaks)) = known().iter().find(|entry| entry.0 == device) {
        return Ok(*peaks);
    }
    let options = Options { optimize: false, input_shapes: Vec::new(), ..options.clone() };
    let product = |side: usize| Ok((2.0 * side.pow(3) as f64, least_us("MatMul", 1, side, &options)?));
    // Of three steps, the middle one touches no memory that is new to the process.
    let pass = |side: usize| Ok((8.0 * side.pow(2) as f64, least_us("Neg", 3, side, &options)?));
    let peaks = Peaks {
        gflops: best_rate(&PRODUCTS.0, PRODUCTS.1, &product)?,
        gbps: best_rate(&PASSES.0, PASSES.1, &pass)?,
        launch_us: least_us("Neg", 3, 2, &options)?,
    };
    known().push((device.into(), peaks));
    Ok(peaks)
}

/// In billions a second. `measure` gives an amount of work and its microseconds.
fn best_rate(sides: &[usize], enough_us: f64, measure: &dyn Fn(usize) -> Result<(f64, f64)>) -> Result<f64> {
    let mut best: f64 = 0.0;
    for &side in sides {
        let (amount, micros) = measure(side)?;
        best = best.max(amount / micros / 1e3);
        if micros >= enough_us {
            break;
        }
    }
    Ok(best)
}

/// The shortest time of a step, in a row of `nodes` that each apply `op` to a square matrix.
fn least_us(op: &str, nodes: usize, side: usize, options: &Options) -> Result<f64> {
    let square = Tensor::build(DType::F32, &[side, side], |values: &mut [f32]| {
        values.fill(0.5);
        Ok(())
    })?;
    let weight = (op == "MatMul").then_some(ValueId(nodes + 1));
    let port = |id: usize| Port { name: id.to_string(), value: ValueId(id), spec: Spec::Unknown };
    let node = |id: usize| Node {
        origin: Arc::new(Origin { id, name: id.to_string(), op: op.into() }),
        domain: String::new(),
        opset: 13,
        inputs: [ValueId(id)].into_iter().chain(weight).map(Some).collect(),
        outputs: vec![Some(ValueId(id + 1))],
        attributes: Vec::new(),
    };
    let graph = Graph {
        names: (0..nodes + 2).map(|id| id.to_string()).collect(),
        inputs: vec![port(0)],
        outputs: vec![port(nodes)],
        weights: weight.map(|id| (id, square.clone())).into_iter().collect(),
        nodes: (0..nodes).map(node).collect(),
        ..Graph::default()
    };
    let model = Model { ir_version: 10, opset_version: Some(13), producer: String::new(), graph };
    let mut session = Session::new(model, options.clone())?;

    let (mut least, mut runs, mut spent_us) = (f64::INFINITY, 0, 0.0);
    while runs < RUNS.0 || (runs < RUNS.1 && spent_us < RUNS.2) {
        let mut watch = Stopwatch::start(Timing::Steps);
        session.run_timed(vec![(port(0).name, square.clone().into())], &Request::default(), &mut watch)?;
        watch.stop();
        for (_, micros) in watch.steps().filter(|(step, _)| step.kind == StepKind::Compute) {
            (least, spent_us) = (least.min(micros), spent_us + micros);
        }
        runs += 1;
    }
    // A coarse clock may see no time pass.
    Ok(least.clamp(1e-3, 1e9))
}
