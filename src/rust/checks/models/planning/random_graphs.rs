//! Seeded random graphs with awkward shapes and strides give one answer, however they are run.

use fastrand::Rng;
use vulkonnx_engine::gpu::GpuOptions;
use vulkonnx_engine::session::{Device, Options};

use crate::sketch::*;

/// A graph that grows a node at a time, with the name and shape of each of its float tensors.
struct Growth {
    sketch: Sketch,
    tensors: Vec<(String, Vec<usize>)>,
    random: Rng,
}

impl Growth {
    fn new(seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        let shape: Vec<usize> =
            (0..random.usize(2..=5)).map(|_| [1, 2, 3, 4, 4, 5, 6, 8][random.usize(..8)]).collect();
        Self {
            sketch: Sketch::new(18).input("t0", noise(&shape, &mut random)),
            tensors: vec![("t0".into(), shape)],
            random,
        }
    }

    /// Mostly the newest, so that chains form.
    fn pick(&mut self) -> (String, Vec<usize>) {
        let back = self.random.usize(..self.tensors.len()) * usize::from(self.random.u8(..4) == 0);
        self.tensors[self.tensors.len() - 1 - back].clone()
    }

    /// Adds a random node, unless it turns out invalid, empty or large.
    fn grow(&mut self) {
        let name = format!("t{}", self.tensors.len());
        let sketch = self.propose(&name);
        if let Ok(outputs) = sketch.clone().output(&name).reference()
            && (1..4000).contains(&outputs[0].len())
            && outputs[0].to_f64s().iter().all(|x| x.abs() < 30.0)
        {
            self.sketch = sketch;
            self.tensors.push((name, outputs[0].shape().to_vec()));
        }
    }

    fn propose(&mut self, y: &str) -> Sketch {
        let (x, shape) = self.pick();
        let (other, _) = self.pick();
        let random = &mut self.random;
        let sketch = self.sketch.clone();
        let x = x.as_str();
        let rank = shape.len();
        let axis = random.usize(..rank);
        let size = shape[axis] as i64;
        let on_axis = [("axis", Attr::Int(axis as i64))];
        let [a, b, c, d] = ["a", "b", "c", "d"].map(|suffix| format!("{y}{suffix}"));
        let mut order: Vec<i64> = (0..rank as i64).collect();
        random.shuffle(&mut order);
        let mut one_of = |ops: &[&'static str]| ops[random.usize(..ops.len())];
        let unary = one_of(&["Relu", "Sigmoid", "Tanh", "Neg", "HardSwish"]);
        let binary = one_of(&["Add", "Mul", "Sub", "Max"]);
        let reduce = one_of(&["ReduceMean", "ReduceMax"]);
        let pool = one_of(&["MaxPool", "AveragePool"]);
        let spatial = rank.saturating_sub(2);
        match random.u8(..17) {
            0 | 1 => sketch.node(unary, &[x], &[y], &[]),
            2 | 3 => sketch.node(binary, &[x, &other], &[y], &[]),
            4 => sketch.weight(&a, noise(&shape[axis..], random)).node(binary, &[&a, x], &[y], &[]),
            5 => sketch.node("Transpose", &[x], &[y], &[("perm", Attr::Ints(&order))]),
            6 => {
                let mut target: Vec<i64> = order.iter().map(|&axis| shape[axis as usize] as i64).collect();
                target.splice(axis..rank.min(axis + 2), if random.bool() { vec![-1] } else { vec![2, -1] });
                sketch.weight(&a, ints(&target)).node("Reshape", &[x, &a], &[y], &[])
            }
            7 => {
                let step = [1, 1, 2, -1][random.usize(..4)];
                let sketch = sketch
                    .weight(&a, ints(&[random.i64(..size).rem_euclid(size)]))
                    .weight(&b, ints(&[step * 99]));
                sketch.weight(&c, ints(&[axis as i64])).weight(&d, ints(&[step])).node(
                    "Slice",
                    &[x, &a, &b, &c, &d],
                    &[y],
                    &[],
                )
            }
            8 => sketch.node("Concat", &[x, &other, x], &[y], &on_axis),
            9 => {
                let halves =
                    sketch.weight(&c, ints(&[size / 2; 2])).node("Split", &[x, &c], &[&a, &b], &on_axis);
                halves.node("Concat", &[&a, &b], &[y], &[("axis", Attr::Int(order[0]))])
            }
            10 => sketch.weight(&a, ints(&[axis as i64])).node(reduce, &[x, &a], &[y], &[]),
            11 => sketch.weight(&a, noise(&[shape[rank - 1], random.usize(1..10)], random)).node(
                "MatMul",
                &[x, &a],
                &[y],
                &[],
            ),
            12 => {
                let weights =
                    [vec![random.usize(1..10), shape[1 % rank]], vec![random.usize(1..4); spatial]].concat();
                sketch.weight(&a, noise(&weights, random)).node(
                    "Conv",
                    &[x, &a],
                    &[y],
                    &[("auto_pad", Attr::Text("SAME_UPPER"))],
                )
            }
            13 => sketch.node(
                pool,
                &[x],
                &[y],
                &[("kernel_shape", Attr::Ints(&vec![2; spatial])), ("auto_pad", Attr::Text("SAME_LOWER"))],
            ),
            14 => sketch.node("Softmax", &[x], &[y], &on_axis),
            15 => sketch.input(&a, ints(&[-1, 0, size / 2])).node("Gather", &[x, &a], &[y], &on_axis),
            _ => sketch.weight(&a, ints(&[vec![2], vec![1; rank]].concat())).node(
                "Expand",
                &[x, &a],
                &[y],
                &[],
            ),
        }
    }
}

/// Its outputs are its last tensor and one other.
pub fn graph(seed: u64) -> Sketch {
    let mut growth = Growth::new(seed);
    (0..14).for_each(|_| growth.grow());
    let last = growth.tensors.len() - 1;
    let other = growth.random.usize(..growth.tensors.len());
    growth.sketch.output(&growth.tensors[last].0).output(&growth.tensors[other].0)
}

fn agree(seeds: std::ops::Range<u64>, back_ends: &[Options]) {
    for seed in seeds {
        let sketch = graph(seed);
        let expected = sketch.reference().unwrap();
        println!("seed {seed}");
        back_ends.iter().for_each(|options| sketch.expect_with(options.clone(), &expected));
    }
}

#[test]
fn the_passes_and_the_cpu_agree_with_the_reference() {
    agree(0..600, &[on(Device::Reference), on(Device::Cpu), Options { optimize: false, ..on(Device::Cpu) }]);
}

#[test]
fn vulkan_agrees_with_the_reference() {
    let vulkan = [
        on(Device::Vulkan(None)),
        Options { optimize: false, ..on(Device::Vulkan(None)) },
        on_vulkan(GpuOptions { hide_features: true, ..GpuOptions::default() }),
        on_vulkan(GpuOptions { max_binding_bytes: Some(1024), ..GpuOptions::default() }),
    ];
    agree(1000..1080, &vulkan);
}
