//! Region-restricted convolution against its definition, written out here as loops.
//!
//! The operands are eighths, whose sums float32 holds exactly in any order.

use vulkonnx_engine::cpu::Simd;
use vulkonnx_engine::gpu::GpuOptions;
use vulkonnx_engine::plan::StepKind;
use vulkonnx_engine::region::{Pass, RegionConv};
use vulkonnx_engine::session::{Device, Options, Request};

use super::{agree, conv};
use crate::kernels::variants::{as_gpu, variants};
use crate::sketch::*;

#[derive(Clone)]
struct Case {
    conv: RegionConv,
    x: Tensor,
    w: Tensor,
    grad: Tensor,
    labels: Option<[Tensor; 2]>,
}

fn depthwise(channels: usize, side: usize, pad: usize) -> RegionConv {
    RegionConv {
        groups: channels,
        kernel: [side; 2],
        pads: Some([pad; 4]),
        strides: [1; 2],
        dilations: [1; 2],
    }
}

impl Case {
    fn new(input: [usize; 4], filters: usize, conv: RegionConv) -> Self {
        let random = &mut fastrand::Rng::with_seed(7);
        let pads = conv.pads.unwrap();
        let [rows, columns] = [0, 1].map(|a| {
            let span = (conv.kernel[a] - 1) * conv.dilations[a] + 1;
            (input[a + 2] + pads[a] + pads[a + 2] - span) / conv.strides[a] + 1
        });
        let shapes = [
            input,
            [filters, input[1] / conv.groups, conv.kernel[0], conv.kernel[1]],
            [input[0], filters, rows, columns],
        ];
        let [x, w, grad] = shapes.map(|shape| {
            floats(&shape, (0..shape.iter().product()).map(|_| random.i32(-8..=8) as f32 / 8.0))
        });
        let labels = [[input[0], input[2], input[3]], [input[0], rows, columns]]
            .map(|shape| tensor(DType::I32, &shape, (0..shape.iter().product()).map(|_| random.i32(0..3))));
        Self { conv, x, w, grad, labels: Some(labels) }
    }

    fn relabelled(&self, dtype: DType, label: impl Fn(i64) -> i64) -> Self {
        let each = |old: &Tensor| tensor(dtype, old.shape(), old.to_i64s().into_iter().map(&label));
        Self { labels: self.labels.as_ref().map(|labels| labels.each_ref().map(each)), ..self.clone() }
    }

    fn plain(&self) -> Self {
        Self { labels: None, ..self.clone() }
    }

    /// The output and the two gradients.
    fn definition(&self) -> [Tensor; 3] {
        let [x, w, grad] = [&self.x, &self.w, &self.grad].map(Tensor::as_slice::<f32>);
        let [mut y, mut dx, mut dw] = [grad, x, w].map(|like| vec![0.0; like.len()]);
        let (&[_, channels, height, width], &[filters, depth, lines, points], &[batch, _, rows, columns]) =
            (self.x.shape(), self.w.shape(), self.grad.shape())
        else {
            panic!("the operands have four axes")
        };
        let RegionConv { groups, strides, dilations, pads, .. } = self.conv;
        let pads = pads.unwrap();
        let labels = self.labels.as_ref().map(|all| all.each_ref().map(Tensor::to_i64s));
        for pixel in 0..batch * rows * columns {
            let n = pixel / (rows * columns);
            let p = pixel % (rows * columns);
            for tap in 0..lines * points {
                let row = (p / columns * strides[0] + tap / points * dilations[0]).wrapping_sub(pads[0]);
                let column = (p % columns * strides[1] + tap % points * dilations[1]).wrapping_sub(pads[1]);
                if row >= height || column >= width {
                    continue;
                }
                let q = row * width + column;
                if labels.as_ref().is_some_and(|[inner, outer]| inner[n * height * width + q] != outer[pixel])
                {
                    continue;
                }
                for m in 0..filters {
                    for c in 0..depth {
                        let input = (n * channels + m / (filters / groups) * depth + c) * height * width + q;
                        let weight = (m * depth + c) * lines * points + tap;
                        let output = (n * filters + m) * rows * columns + p;
                        y[output] += f64::from(x[input] * w[weight]);
                        dx[input] += f64::from(grad[output] * w[weight]);
                        dw[weight] += f64::from(grad[output] * x[input]);
                    }
                }
            }
        }
        [floats(self.grad.shape(), y), floats(self.x.shape(), dx), floats(self.w.shape(), dw)]
    }

    fn operands(&self, pass: Pass) -> [Option<Tensor>; 5] {
        let [first, second] = match pass {
            Pass::Forward => [&self.x, &self.w],
            Pass::Input => [&self.grad, &self.w],
            Pass::Filter => [&self.x, &self.grad],
        };
        let label = |side: usize| self.labels.as_ref().map(|labels| &labels[side]);
        [Some(first), Some(second), label(0), label(1), None].map(Option::<&Tensor>::cloned)
    }

    /// The result of one step on the device that was asked for, or of several if the binding range is small.
    fn run(&self, pass: Pass, options: &Options) -> Tensor {
        let (mut session, inputs) = self.conv.prepare(pass, self.operands(pass), options.clone()).unwrap();
        let answer = session.run(inputs, &Request::default()).unwrap();
        let on_gpu = matches!(options.device, Device::Vulkan(_));
        assert!(
            session.plan(None).unwrap().iter().all(|step| step.on_gpu == on_gpu),
            "{pass:?} {:?}",
            self.conv
        );
        answer.outputs[0].1.leaves()[0].clone()
    }

    fn expect(&self, expected: &[Tensor; 3], devices: &[Options]) {
        for options in devices {
            for (pass, expected) in Pass::ALL.into_iter().zip(expected) {
                let place = format!("{pass:?} {:?} {:?} {options:?}", self.x.shape(), self.conv);
                assert_close(&self.run(pass, options), expected, &place);
            }
        }
    }

    fn check(&self, devices: &[Options]) {
        self.expect(&self.definition(), devices);
    }
}

fn both() -> Vec<Options> {
    vec![on(Device::Cpu), on(Device::Vulkan(None))]
}

fn on_each_cpu() -> Vec<Options> {
    Simd::available()
        .into_iter()
        .map(|simd| Options { simd: Some(simd), threads: 3, ..on(Device::Cpu) })
        .collect()
}

/// Short runs compile faster than those of `both`.
fn short_runs() -> GpuOptions {
    GpuOptions { longest_run: Some(3), ..GpuOptions::default() }
}

fn everywhere() -> Vec<Options> {
    [on_each_cpu(), vec![on_vulkan(short_runs())]].concat()
}

#[test]
fn each_filter_size_is_right_with_both_types_of_labels() {
    for side in 2..=31 {
        let case = Case::new([4, 8, 32, 32], 8, depthwise(8, side, side / 2 * (side % 2)));
        let expected = case.definition();
        case.expect(&expected, &both());
        case.relabelled(DType::U8, |label| label).expect(&expected, &both());
    }
}

#[test]
fn awkward_images_are_right() {
    let cases = [
        ([2, 8, 9, 30], 7, 3),
        ([2, 3, 13, 5], 4, 0),
        ([1, 37, 6, 14], 5, 2),
        ([1, 18, 35, 67], 3, 1),
        ([1, 2, 34, 37], 15, 7),
        ([2, 8, 5, 3], 13, 6),
        ([1, 4, 2, 3], 3, 40),
    ];
    for (input, side, pad) in cases {
        let case = Case::new(input, input[1], depthwise(input[1], side, pad));
        case.check(&everywhere());
        case.plain().check(&on_each_cpu());
    }
    for side in 2..=7 {
        Case::new([4, 8, side, side], 8, depthwise(8, side, 0)).check(&everywhere());
    }
}

#[test]
fn groups_strides_and_dilation_are_right() {
    let cases = [
        ([2, 6, 9, 11], 9, 3, [3, 2], [1, 0, 2, 1], [1, 1], [1, 1]),
        ([2, 5, 12, 13], 7, 1, [3, 5], [2, 1, 0, 3], [2, 3], [1, 1]),
        ([3, 4, 11, 15], 8, 4, [2, 3], [3, 2, 1, 0], [3, 2], [2, 2]),
        ([2, 3, 10, 12], 3, 3, [3, 3], [2, 3, 2, 3], [1, 1], [2, 3]),
        ([1, 2, 3, 300], 2, 2, [1, 70], [0, 35, 0, 34], [1, 1], [1, 1]),
        ([2, 5, 8, 20], 5, 5, [2, 11], [0, 9, 3, 1], [1, 1], [1, 1]),
    ];
    for (input, filters, groups, kernel, pads, strides, dilations) in cases {
        let conv = RegionConv { groups, kernel, pads: Some(pads), strides, dilations };
        Case::new(input, filters, conv).check(&[everywhere(), vec![on(Device::Reference)]].concat());
    }
}

/// Values that are not finite, in all three operands.
fn spoiled(case: Case) -> Case {
    let spoil = |clean: &Tensor, at: usize, value: f64| {
        let mut values = clean.to_f64s();
        values[at] = value;
        values[clean.len() - 1 - 2 * at] = f64::INFINITY;
        floats(clean.shape(), values)
    };
    let x = spoil(&case.x, 1, f64::NAN);
    let w = spoil(&case.w, 0, f64::NAN);
    let grad = spoil(&case.grad, 2, f64::NAN);
    Case { x, w, grad, ..case }
}

#[test]
fn what_a_mask_or_the_padding_hides_cannot_spoil_a_sum() {
    for conv in [depthwise(36, 5, 2), RegionConv { strides: [2, 2], ..depthwise(36, 3, 1) }] {
        let case = spoiled(Case::new([2, 36, 7, 9], 36, conv));
        case.check(&everywhere());
        case.plain().check(&everywhere());
    }
}

#[test]
fn a_gpus_tiles_are_right() {
    let gpu = [on_vulkan(as_gpu())];
    // Several tiles and strips with odd edges; then long runs, several rounds and several teams.
    spoiled(Case::new([2, 5, 35, 37], 5, depthwise(5, 3, 1))).check(&gpu);
    let tall = RegionConv { kernel: [40, 2], pads: Some([20, 1, 19, 0]), ..depthwise(12, 0, 0) };
    Case::new([3, 12, 6, 4], 12, tall).check(&gpu);
    let wide = RegionConv { kernel: [3, 9], pads: Some([1, 4, 1, 4]), ..depthwise(16, 0, 0) };
    let wide = Case::new([4, 16, 8, 20], 16, wide).plain();
    assert_close(&wide.run(Pass::Forward, &gpu[0]), &wide.definition()[0], "long runs");
}

#[test]
fn steps_are_cut_to_a_tiny_binding_range() {
    let tiny = [on_vulkan(GpuOptions { max_binding_bytes: Some(4096), ..short_runs() })];
    Case::new([6, 8, 9, 9], 8, depthwise(8, 3, 1)).check(&tiny);
    let strided = RegionConv { strides: [2, 1], ..depthwise(2, 3, 1) };
    let case = Case::new([1, 2, 90, 24], 2, strided);
    for (pass, expected) in [Pass::Forward, Pass::Input].into_iter().zip(case.definition()) {
        assert_close(&case.run(pass, &tiny[0]), &expected, "cut");
    }
}

#[test]
fn every_bit_of_a_label_counts_and_equal_labels_give_plain_convolution() {
    let case = Case::new([2, 20, 9, 10], 20, depthwise(20, 5, 2));
    let far_apart = case.relabelled(DType::I32, |label| [i32::MIN, 0, 1 << 16][label as usize].into());
    far_apart.expect(&case.definition(), &everywhere());

    let attributes = [("group", Attr::Int(20)), ("pads", Attr::Ints(&[2; 4]))];
    let plain =
        Sketch::single("Conv", 18, &attributes, &[case.x.clone(), case.w.clone()]).reference().unwrap();
    for options in both() {
        assert_close(
            &case.relabelled(DType::I32, |_| 0).run(Pass::Forward, &options),
            &plain[0],
            "equal labels",
        );
    }
}

/// The output is linear in each operand, so a difference over a step of 1 is the derivative.
#[test]
fn gradients_agree_with_finite_differences() {
    for conv in [depthwise(2, 3, 1), RegionConv { strides: [2, 1], dilations: [1, 2], ..depthwise(1, 2, 1) }]
    {
        let case = Case::new([2, 2, 4, 3], 2, conv);
        let loss = |case: &Case| {
            let y = case.run(Pass::Forward, &on(Device::Cpu)).to_f64s();
            y.iter().zip(case.grad.to_f64s()).map(|(y, grad)| y * grad).sum::<f64>()
        };
        let base = loss(&case);
        let slopes = |operand: &Tensor, with: &dyn Fn(Tensor) -> Case| {
            let nudged =
                |at| (0..).zip(operand.to_f64s()).map(move |(i, value)| value + f64::from(u8::from(i == at)));
            floats(
                operand.shape(),
                (0..operand.len()).map(|at| loss(&with(floats(operand.shape(), nudged(at)))) - base),
            )
        };
        let of_input = slopes(&case.x, &|x| Case { x, ..case.clone() });
        let of_filter = slopes(&case.w, &|w| Case { w, ..case.clone() });
        for options in both() {
            assert_close(&case.run(Pass::Input, &options), &of_input, "input");
            assert_close(&case.run(Pass::Filter, &options), &of_filter, "filter");
        }
    }
}

#[test]
fn the_filters_gradient_has_the_same_bits_at_every_run_and_with_any_threads() {
    let random = &mut fastrand::Rng::with_seed(8);
    let x = noise(&[16, 8, 20, 20], random);
    let grad = noise(&[16, 8, 20, 20], random);
    let case = Case { x, grad, ..Case::new([16, 8, 20, 20], 8, depthwise(8, 5, 2)) };
    for options in both() {
        let [first, others @ ..] =
            [1, 2, 5].map(|threads| case.run(Pass::Filter, &Options { threads, ..options.clone() }));
        assert!(others.iter().all(|other| *other == first));
    }
}

#[test]
fn scratch_memory_stays_below_the_operands() {
    let case = Case::new([8, 8, 32, 32], 8, depthwise(8, 31, 15));
    for pass in Pass::ALL {
        let (mut session, inputs) =
            case.conv.prepare(pass, case.operands(pass), on_vulkan(as_gpu())).unwrap();
        let steps = session.plan(Some(inputs)).unwrap();
        let operands: f64 =
            steps.iter().filter(|step| step.kind != StepKind::Compute).map(|step| step.bytes).sum();
        assert!(steps.iter().all(|step| step.kind != StepKind::Copy));
        assert!((session.device_memory().unwrap().arena as f64) < 1.5 * operands, "{pass:?}");
    }
}

fn graph(case: &Case, inputs: &[&str], attributes: &[(&str, Attr)]) -> Sketch {
    let [inner, outer] = case.labels.clone().unwrap();
    (Sketch::new(18).input("x", case.x.clone()).input("rin", inner).input("rout", outer))
        .weight("w", case.w.clone())
        .weight("b", floats(&[4], [1, -2, 3, -4]))
        .node("vulkonnx:RegionConv", inputs, &["c"], attributes)
        .node("Relu", &["c"], &["y"], &[])
        .output("y")
}

#[test]
fn the_operator_takes_a_bias_and_convs_attributes() {
    let case = Case::new([2, 4, 5, 6], 4, RegionConv { pads: Some([1, 1, 2, 2]), ..depthwise(4, 4, 0) });
    let attributes = [("group", Attr::Int(4)), ("auto_pad", Attr::Text("SAME_UPPER"))];
    let sums = case.definition()[0].to_f64s().into_iter().enumerate();
    let expected = sums.map(|(at, sum)| (sum + [1.0, -2.0, 3.0, -4.0][at / 30 % 4]).max(0.0));
    graph(&case, &["x", "w", "rin", "rout", "b"], &attributes).expect(&[floats(&[2, 4, 5, 6], expected)]);

    let all = ["x", "w", "rin", "rout"];
    graph(&case, &all[..3], &attributes).expect_error(ErrorKind::Model, "both RIN and ROUT");
    graph(&case, &all, &attributes[..1])
        .expect_error(ErrorKind::Model, "ROUT has shape 2 x 5 x 6, not 2 x 2 x 3");
    graph(&case, &all, &attributes[1..]).expect_error(ErrorKind::Model, "in 1 group(s) do not fit");
    graph(&case.relabelled(DType::F32, |label| label), &all, &attributes)
        .expect_error(ErrorKind::Model, "RIN is float32");
}

#[test]
fn plain_convolutions_with_large_filters_take_these_kernels_and_no_copy() {
    let alone = conv(&(&[1, 8, 10, 12], &[8, 1, 9, 9], 1, 1, 4), true);
    assert_eq!(variants(&alone, on_vulkan(as_gpu())).len(), 1);
    agree(&alone, everywhere());

    // Between two other convolutions, the channels are last.
    let random = &mut fastrand::Rng::with_seed(9);
    let network = (Sketch::new(18).input("x", noise(&[2, 1, 7, 7], random)))
        .weight("a", noise(&[40, 1, 1, 1], random))
        .weight("w", noise(&[40, 1, 9, 9], random))
        .weight("b", noise(&[1, 40, 1, 1], random))
        .node("Conv", &["x", "a"], &["wide"], &[])
        .node("Conv", &["wide", "w"], &["mixed"], &[("group", Attr::Int(40)), ("pads", Attr::Ints(&[4; 4]))])
        .node("Conv", &["mixed", "b"], &["y"], &[])
        .output("y");
    let kernels = variants(&network, on_vulkan(as_gpu()));
    assert!(kernels.len() == 3 && kernels[1].starts_with("region_tiled"), "{kernels:?}");
    agree(&network, [everywhere(), vec![on_vulkan(as_gpu())]].concat());
}
