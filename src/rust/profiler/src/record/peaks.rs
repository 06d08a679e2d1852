//! Measures a device's roofline, by timing small models of the engine's own.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Instant;

use engine::Result;
use engine::graph::{Graph, Model, Node, Origin, Port, Spec, ValueId};
use engine::plan::{StepKind, Stopwatch, Timing};
use engine::session::{Options, Request, Session};
use engine::tensor::{DType, Tensor};

use crate::{Crowding, Peaks};

/// The fewest and the most runs of each model. Between them, it runs until its steps have taken this many
/// microseconds, so that a busy machine still gives some that were not disturbed.
const RUNS: (usize, usize, f64) = (4, 30, 1e5);
/// The sides of square products. Each is tried until one takes this many microseconds.
const PRODUCTS: ([usize; 5], f64) = ([192, 384, 768, 1536, 3072], 5e3);
/// The same for a pass over 32 and 128 MiB. A device that is quick with the first may have cached it.
const PASSES: ([usize; 2], f64) = ([2896, 5792], 1e3);
/// The sides of matrices that stay in a cache, from a core's own to a GPU's.
const CACHED: ([usize; 4], f64) = ([128, 256, 512, 1024], 1e3);
/// The sides of weights of 32 and 128 MiB, and the microseconds under which the first may have been cached.
const WEIGHTS: ([usize; 2], f64) = ([2896, 5792], 2e3);
/// Two counts of threads take turns this often, for this many seconds each time.
const TURNS: (usize, f64) = (3, 0.05);

/// Once in a process for each `device`, which must name all that sets its speed.
pub fn peaks(device: &str, options: &Options) -> Result<Peaks> {
    static KNOWN: Mutex<Vec<(String, Peaks)>> = Mutex::new(Vec::new());
    let known = || KNOWN.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some((_, peaks)) = known().iter().find(|entry| entry.0 == device) {
        return Ok(*peaks);
    }
    let options = Options { optimize: false, input_shapes: Vec::new(), ..options.clone() };
    let least = |op, nodes, shape| Probe::new(op, nodes, shape, &options)?.least_us();
    let product = |side: usize| Ok((2.0 * side.pow(3) as f64, least("MatMul", 1, [side, side])?));
    // Of three steps, the middle one touches no memory that is new to the process.
    let pass = |side: usize| Ok((8.0 * side.pow(2) as f64, least("Neg", 3, [side, side])?));
    // Weights are only read, which is quicker than a pass that also writes.
    let read = |side: usize| Ok((4.0 * side.pow(2) as f64, least("MatMul", 1, [1, side])?));
    let gbps = best_rate(&PASSES.0, PASSES.1, &pass)?.max(last_rate(&WEIGHTS.0, WEIGHTS.1, &read)?);
    let peaks = Peaks {
        gflops: best_rate(&PRODUCTS.0, PRODUCTS.1, &product)?,
        gbps,
        cache_gbps: gbps
            .max(best_rate(&CACHED.0, CACHED.1, &pass)?)
            .max(best_rate(&CACHED.0, CACHED.1, &read)?),
        launch_us: least("Neg", 3, [2, 2])?,
    };
    known().push((device.into(), peaks));
    Ok(peaks)
}

/// What more threads than cores cost steps of about `flops`. `None` where there are not more.
pub fn crowding(options: &Options, flops: f64) -> Result<Option<Crowding>> {
    let cores = Options::default().threads;
    if options.threads <= cores {
        return Ok(None);
    }
    let side = ((flops / 2.0).cbrt() as usize).clamp(64, 768);
    let probe = |threads| {
        let options = Options { optimize: false, input_shapes: Vec::new(), threads, ..options.clone() };
        Probe::new("MatMul", 8, [side, side], &options)
    };
    let mut crowded = probe(options.threads)?;
    let mut fitting = probe(cores)?;
    let mut ratios = Vec::new();
    for _ in 0..TURNS.0 {
        ratios.push(crowded.mean_seconds()? / fitting.mean_seconds()?);
    }
    ratios.sort_by(f64::total_cmp);
    Ok(Some(Crowding { threads: options.threads, cores, slowdown: ratios[ratios.len() / 2] }))
}

/// It gives an amount of work and its microseconds, for a side.
type Measure<'a> = &'a dyn Fn(usize) -> Result<(f64, f64)>;

/// In billions a second, for each side up to the first that takes long enough.
fn rates(sides: &[usize], enough_us: f64, measure: Measure) -> Result<Vec<f64>> {
    let mut rates = Vec::new();
    for &side in sides {
        let (amount, micros) = measure(side)?;
        rates.push(amount / micros / 1e3);
        if micros >= enough_us {
            break;
        }
    }
    Ok(rates)
}

fn best_rate(sides: &[usize], enough_us: f64, measure: Measure) -> Result<f64> {
    Ok(rates(sides, enough_us, measure)?.into_iter().fold(0.0, f64::max))
}

fn last_rate(sides: &[usize], enough_us: f64, measure: Measure) -> Result<f64> {
    Ok(rates(sides, enough_us, measure)?.pop().unwrap_or_default())
}

/// A row of nodes that each apply one operator to a matrix.
struct Probe {
    session: Session,
    input: Tensor,
}

impl Probe {
    fn new(op: &str, nodes: usize, shape: [usize; 2], options: &Options) -> Result<Self> {
        let session = Session::new(row_of(op, nodes, shape[1])?, options.clone())?;
        Ok(Self { session, input: filled(shape)? })
    }

    fn run(&mut self, timing: Timing) -> Result<Stopwatch> {
        let mut watch = Stopwatch::start(timing);
        self.session.run_timed(
            vec![("0".into(), self.input.clone().into())],
            &Request::default(),
            &mut watch,
        )?;
        watch.stop();
        Ok(watch)
    }

    /// The shortest time of a step.
    fn least_us(mut self) -> Result<f64> {
        let mut least = f64::INFINITY;
        let mut runs = 0;
        let mut spent_us = 0.0;
        while runs < RUNS.0 || (runs < RUNS.1 && spent_us < RUNS.2) {
            for (_, micros) in
                self.run(Timing::Steps)?.steps().filter(|(step, _)| step.kind == StepKind::Compute)
            {
                least = least.min(micros);
                spent_us += micros;
            }
            runs += 1;
        }
        // A coarse clock may see no time pass.
        Ok(least.clamp(1e-3, 1e9))
    }

    /// Of a whole run, after one that is not counted.
    fn mean_seconds(&mut self) -> Result<f64> {
        self.run(Timing::Off)?;
        let start = Instant::now();
        let mut runs = 0.0;
        while start.elapsed().as_secs_f64() < TURNS.1 {
            self.run(Timing::Off)?;
            runs += 1.0;
        }
        Ok(start.elapsed().as_secs_f64() / runs)
    }
}

/// With a number that no narrower float holds, and that keeps a row of products near its size.
fn filled(shape: [usize; 2]) -> Result<Tensor> {
    Tensor::build(DType::F32, &shape, |values: &mut [f32]| {
        values.fill(1.0 / (shape[1] as f32 + 0.1));
        Ok(())
    })
}

/// A product's weights are a square of this `side`.
fn row_of(op: &str, nodes: usize, side: usize) -> Result<Model> {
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
        weights: weight.iter().map(|&id| Ok((id, filled([side, side])?))).collect::<Result<_>>()?,
        nodes: (0..nodes).map(node).collect(),
        ..Graph::default()
    };
    Ok(Model { ir_version: 10, opset_version: Some(13), producer: String::new(), graph })
}
