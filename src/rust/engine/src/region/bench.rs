//! Times each pass of a depthwise convolution, masked and plain, by the device's own timers.

use super::{INPUTS, OUTPUT, Pass, RegionConv, one_node};
use crate::onnx::proto::NodeProto;
use crate::plan::{Stopwatch, Timing};
use crate::session::{Device, Options, Request, Session};
use crate::tensor::{DType, Nested, Tensor, show};
use crate::{Result, ensure};

/// Batch, channels, rows and columns.
const FULL_SHAPE: [usize; 4] = [64, 384, 32, 32];
const SOFTWARE_SHAPE: [usize; 4] = [4, 32, 32, 32];
/// Of the labels. The first is no mask.
const LABEL_TYPES: [Option<DType>; 3] = [None, Some(DType::I32), Some(DType::U8)];

pub struct Benchmark {
    options: Options,
    pub device: String,
    pub shape: [usize; 4],
    /// Whether the shape is smaller than the usual one because the driver is a software one.
    pub is_reduced: bool,
    /// An input and a gradient, which stay on the device.
    images: [Tensor; 2],
    labels: [Vec<i32>; 2],
}

pub struct Measurement {
    pub filter: usize,
    pub pass: Pass,
    /// `None` for plain convolution.
    pub labels: Option<DType>,
    /// The median over the runs.
    pub millis: f64,
    /// Every tap counts, whether it is masked, in the padding or neither.
    pub tflops: f64,
    /// Each operand and result once.
    pub gigabytes_a_second: f64,
    /// Its time over the plain one's.
    pub ratio: f64,
    pub variant: String,
    /// The relative L2 distance from the CPU's answer, where that was asked for.
    pub error: Option<f64>,
}

impl Measurement {
    pub fn label_type(&self) -> String {
        self.labels.map_or("none".into(), |dtype| dtype.to_string())
    }
}

impl Benchmark {
    pub fn new(options: Options, shape: Option<[usize; 4]>) -> Result<Self> {
        let negation =
            NodeProto { op_type: Some("Neg".into()), input: vec![INPUTS[0].into()], ..Default::default() };
        let mut session = one_node(negation, options.clone())?;
        let is_software =
            |name| crate::gpu::devices().map(|all| all.iter().any(|d| d.name == name && d.is_software()));
        let is_reduced = shape.is_none() && session.gpu_name().map_or(Ok(false), is_software)?;
        let shape = shape.unwrap_or(if is_reduced { SOFTWARE_SHAPE } else { FULL_SHAPE });
        ensure!(!shape.contains(&0), Input, "the shape {} is empty", show(&shape));

        // The result of a step can stay on the device, which spares each run an upload.
        let mut image = |seed| -> Result<Tensor> {
            let answer = session.run(vec![(INPUTS[0].into(), noise(&shape, seed)?.into())], &keeping())?;
            Ok(answer.outputs[0].1.leaves()[0].clone())
        };
        let images = [image(1)?, image(2)?];
        let mut random = fastrand::Rng::with_seed(3);
        let labels =
            [(); 2].map(|()| (0..shape[0] * shape[2] * shape[3]).map(|_| random.i32(0..3)).collect());
        let device = session.gpu_name().map_or(format!("CPU, {} thread(s)", options.threads), String::from);
        Ok(Self { options, device, shape, is_reduced, images, labels })
    }

    /// Plain, then with each type of labels. Their runs take turns, so that a drift in speed touches all alike.
    pub fn measure(&self, filter: usize, pass: Pass, runs: usize, checks: bool) -> Result<Vec<Measurement>> {
        let w = noise(&[self.shape[1], 1, filter, filter], 4)?;
        let cases =
            LABEL_TYPES.into_iter().map(|labels| self.prepare(pass, &w, labels, self.options.clone()));
        let mut cases: Vec<Case> = cases.collect::<Result<_>>()?;
        let micros = median_micros(&mut cases, runs)?;

        let mut measurements = Vec::new();
        for ((mut case, labels), &own) in cases.into_iter().zip(LABEL_TYPES).zip(&micros) {
            let steps = case.session.plan(None)?;
            let step = steps.iter().find(|step| step.flops > 0.0).expect("the convolution is a step");
            let mut error = None;
            if checks {
                let cpu = Options { device: Device::Cpu, ..self.options.clone() };
                let mut on_cpu = self.prepare(pass, &w, labels, cpu)?;
                error = Some(distance(&case.answer()?, &on_cpu.answer()?));
            }
            measurements.push(Measurement {
                filter,
                pass,
                labels,
                millis: own / 1e3,
                tflops: 2.0 * self.images[0].len() as f64 * (filter * filter) as f64 / own / 1e6,
                gigabytes_a_second: step.bytes / own / 1e3,
                ratio: own / micros[0],
                variant: step.variant.clone(),
                error,
            });
        }
        Ok(measurements)
    }

    /// One pass with the filters `w`, and with labels of this type or none.
    fn prepare(&self, pass: Pass, w: &Tensor, label_type: Option<DType>, options: Options) -> Result<Case> {
        let [batch, groups, rows, columns] = self.shape;
        let kernel = [w.shape()[2], w.shape()[3]];
        let conv = RegionConv { groups, kernel, pads: None, strides: [1; 2], dilations: [1; 2] };
        let [x, grad] = &self.images;
        let [first, second] = match pass {
            Pass::Forward => [x, w],
            Pass::Input => [grad, w],
            Pass::Filter => [x, grad],
        };
        let labels = |side: usize| {
            let values = self.labels[side].iter().copied();
            label_type.map(|dtype| Tensor::from_values(dtype, &[batch, rows, columns], values)).transpose()
        };
        let operands = [Some(first.clone()), Some(second.clone()), labels(0)?, labels(1)?, None];
        let (session, inputs) = conv.prepare(pass, operands, options)?;
        Ok(Case { session, inputs })
    }
}

/// A convolution that is ready to run.
struct Case {
    session: Session,
    inputs: Vec<(String, Nested)>,
}

impl Case {
    /// Of the convolution's own steps in one run.
    fn micros(&mut self) -> Result<f64> {
        let mut watch = Stopwatch::start(Timing::Steps);
        self.session.run_timed(self.inputs.clone(), &keeping(), &mut watch)?;
        watch.stop();
        Ok(watch.steps().filter(|(step, _)| step.flops > 0.0).map(|(_, micros)| micros).sum())
    }

    fn answer(&mut self) -> Result<Tensor> {
        let answer = self.session.run(self.inputs.clone(), &Request::default())?;
        Ok(answer.outputs[0].1.leaves()[0].clone())
    }
}

fn median_micros(cases: &mut [Case], runs: usize) -> Result<Vec<f64>> {
    // A driver may compile at the first run, and a GPU's clock rises with its load.
    for case in cases.iter_mut().filter(|case| case.session.gpu_name().is_some()) {
        case.session.run(case.inputs.clone(), &keeping())?;
    }
    let mut times = vec![Vec::new(); cases.len()];
    for _ in 0..runs.max(1) {
        for (case, times) in cases.iter_mut().zip(&mut times) {
            times.push(case.micros()?);
        }
    }
    let median = |mut times: Vec<f64>| {
        times.sort_by(f64::total_cmp);
        times[(times.len() - 1) / 2]
    };
    Ok(times.into_iter().map(median).collect())
}

fn keeping() -> Request {
    Request { keep: vec![OUTPUT.into()], ..Request::default() }
}

/// From -1 to 1.
fn noise(shape: &[usize], seed: u64) -> Result<Tensor> {
    let mut random = fastrand::Rng::with_seed(seed);
    Tensor::build(DType::F32, shape, |values: &mut [f32]| {
        values.fill_with(|| 2.0 * random.f32() - 1.0);
        Ok(())
    })
}

fn distance(got: &Tensor, expected: &Tensor) -> f64 {
    let mut difference = 0.0;
    let mut norm = f64::MIN_POSITIVE;
    for (&a, &b) in got.as_slice::<f32>().iter().zip(expected.as_slice::<f32>()) {
        difference += f64::from(a - b).powi(2);
        norm += f64::from(b).powi(2);
    }
    (difference / norm).sqrt()
}
