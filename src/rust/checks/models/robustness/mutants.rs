//! The model loader's fuzz target: a damaged model gives an error, or else the answer that the reference gives.
//!
//! `VULKONNX_MUTANTS` sets the number of mutants. `VULKONNX_MUTANT_CASES` names a folder of cases in ONNX's test
//! layout to damage, in the place of random graphs.

use std::cell::Cell;
use std::path::Path;
use std::time::{Duration, Instant};

use fastrand::Rng;
use prost::Message;
use vulkonnx_engine::onnx::proto::ModelProto;
use vulkonnx_engine::onnx::{load_bytes, read_value};
use vulkonnx_engine::session::{Device, Options, Request, Session};
use vulkonnx_engine::tensor::limit_blocks;
use vulkonnx_engine::{Result, interrupt};

use crate::sketch::*;

const MEMORY_CAP: usize = 8 << 20;
const TIME_CAP: Duration = Duration::from_secs(2);
const AWKWARD: [i64; 14] = [0, 1, -1, 2, -2, 3, 4, 7, 64, 1 << 31, 1 << 40, -(1 << 40), i64::MAX, i64::MIN];

thread_local! {
    static START: Cell<Instant> = Cell::new(Instant::now());
}

fn read_case(folder: &Path) -> Option<Sketch> {
    let bytes = std::fs::read(folder.join("model.onnx")).ok().filter(|bytes| bytes.len() < 1 << 16)?;
    let ports = load_bytes(bytes.clone()).ok()?.graph.inputs;
    let inputs = ports.iter().enumerate().map(|(index, port)| {
        let value = read_value(&folder.join(format!("test_data_set_0/input_{index}.pb")), &port.spec).ok()?;
        let is_small = value.leaves().iter().all(|tensor| tensor.len() < 5000);
        is_small.then(|| (port.name.clone(), value))
    });
    Some(Sketch { proto: ModelProto::decode(&bytes[..]).ok()?, inputs: inputs.collect::<Option<_>>()? })
}

fn pick<'a, T>(items: &'a mut [T], random: &mut Rng) -> Option<&'a mut T> {
    items.get_mut(random.usize(..items.len().max(1)))
}

/// One change to a node, a weight, the opset or an input. `None` if there was no such thing to change.
fn mutate(sketch: &mut Sketch, other: &Sketch, random: &mut Rng) -> Option<()> {
    let number = AWKWARD[random.usize(..AWKWARD.len())];
    let graph = sketch.proto.graph.as_mut()?;
    let theirs = random.choice(&other.proto.graph.as_ref()?.node)?;
    let name = random
        .choice(graph.node.iter().flat_map(|node| node.input.iter().chain(&node.output)).collect::<Vec<_>>())?
        .clone();
    let node = pick(&mut graph.node, random)?;
    match random.u8(..10) {
        0 => node.op_type = theirs.op_type.clone(),
        1 => *pick(&mut node.input, random)? = if random.bool() { name } else { String::new() },
        2 => node.attribute.push(random.choice(&theirs.attribute)?.clone()),
        3 | 4 => {
            let attribute = pick(&mut node.attribute, random)?;
            *pick(&mut attribute.ints, random).or(attribute.i.as_mut())? = number;
        }
        5 => *pick(&mut pick(&mut graph.initializer, random)?.dims, random)? = number,
        6 => pick(&mut sketch.proto.opset_import, random)?.version = Some(random.i64(1..27)),
        kind => {
            graph.input.iter_mut().for_each(|port| port.r#type = None);
            let Nested::Tensor(x) = &mut pick(&mut sketch.inputs, random)?.1 else { return None };
            let mut shape = x.shape().to_vec();
            let mut values = Vec::from_iter(x.values());
            match kind {
                7 => *pick(&mut values, random)? = number.into(),
                8 => *pick(&mut shape, random)? = random.usize(..4),
                _ => shape.truncate(random.usize(..=shape.len())),
            }
            let values = values.into_iter().cycle().take(shape.iter().product());
            *x = Tensor::from_values(Some(x.dtype()).filter(|&dtype| dtype != DType::Str)?, &shape, values)
                .ok()?;
        }
    }
    Some(())
}

/// The outputs, and the work that they took.
fn run(bytes: &[u8], inputs: &[(String, Nested)], options: Options) -> Option<(Vec<Tensor>, f64)> {
    START.set(Instant::now());
    let work = || -> Result<_> {
        let mut session = Session::new(load_bytes(bytes.to_vec())?, options)?;
        let outputs = session.run(inputs.to_vec(), &Request::default())?.outputs;
        let tensors = outputs.iter().flat_map(|output| output.1.leaves()).cloned().collect();
        Ok((tensors, session.plan(None)?.iter().map(|step| step.flops + step.bytes).sum()))
    };
    interrupt::watching(|| START.get().elapsed() > TIME_CAP, work)?.ok()
}

/// Whether it ran. Numbers are compared only where the rounding of float32 cannot have decided them.
fn check(bytes: &[u8], inputs: &[(String, Nested)]) -> bool {
    let Some((got, work)) = run(bytes, inputs, Options { threads: 1, ..on(Device::Cpu) }) else {
        return false;
    };
    assert!(START.get().elapsed() < 3 * TIME_CAP, "it could not be stopped");
    let plain = Options { optimize: false, threads: 1, ..on(Device::Reference) };
    let Some((expected, _)) = Some(plain).filter(|_| work < 2e6).and_then(|plain| run(bytes, inputs, plain))
    else {
        return true;
    };
    let is_moderate = |x: &Tensor| !x.dtype().is_float() || x.values().all(|x| x.to_f64().abs() < 1e3);
    let is_stable = inputs.iter().flat_map(|input| input.1.leaves()).chain(&expected).all(is_moderate);
    for (got, expected) in got.iter().zip(&expected) {
        assert_eq!((got.dtype(), got.shape()), (expected.dtype(), expected.shape()));
        if is_stable && got.dtype().bits() >= 32 {
            assert_close(got, expected, "");
        }
    }
    true
}

#[test]
fn a_damaged_model_is_refused_or_answered_rightly() {
    let count = std::env::var("VULKONNX_MUTANTS").map_or(2000, |count| count.parse().unwrap());
    let originals: Vec<Sketch> = match std::env::var_os("VULKONNX_MUTANT_CASES") {
        None => (0..40).map(crate::planning::random_graphs::graph).collect(),
        Some(folder) => {
            let mut cases =
                Vec::from_iter(std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()));
            cases.sort();
            cases.iter().filter_map(|case| read_case(case)).collect()
        }
    };
    limit_blocks(MEMORY_CAP);
    let mut answered = 0;
    let mut failed = Vec::new();
    for seed in 0..count {
        let random = &mut Rng::with_seed(seed);
        let [original, other] = [(); 2].map(|()| &originals[random.usize(..originals.len())]);
        let mut mutant = original.clone();
        let changes = (0..random.usize(1..5)).filter_map(|_| mutate(&mut mutant, other, random)).count();
        let mut bytes = mutant.bytes();
        if changes == 0 || seed % 8 == 0 {
            pick(&mut bytes, random).into_iter().for_each(|byte| *byte ^= 1 << (seed / 8 % 8));
        }
        match std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| check(&bytes, &mutant.inputs))) {
            Ok(ran) => answered += u64::from(ran),
            Err(_) => {
                let ops = mutant.graph().node.iter().map(|node| node.op_type().to_owned()).take(6);
                failed.push((seed, Vec::from_iter(ops)));
                eprintln!("that was mutant {:?}", failed.last());
            }
        }
    }
    limit_blocks(usize::MAX);
    println!("{answered} of {count} mutants ran");
    assert!(failed.is_empty() && answered > count / 20, "{answered} ran, and these failed: {failed:?}");
}
