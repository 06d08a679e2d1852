//! Steps as `onnx_plan()` and the perf log show them.

use std::sync::Arc;

use super::Product;
use crate::graph::Origin;
use crate::program::{Binary, Buffer, Op, Pass, Prim, Reduction, RegionWindow, RowOp, Step, Unary, View};
use crate::tensor::{DType, FloatFormat, Tensor};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StepKind {
    Upload,
    Compute,
    Copy,
    Download,
}

impl StepKind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Upload => "upload",
            Self::Compute => "compute",
            Self::Copy => "copy",
            Self::Download => "download",
        }
    }
}

/// A tensor that steps pass on. Its id is unique in a run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Handle {
    pub id: usize,
    pub bytes: usize,
}

impl From<Buffer> for Handle {
    fn from(buffer: Buffer) -> Self {
        Self { id: buffer.id, bytes: buffer.bytes() }
    }
}

#[derive(Clone, Debug)]
pub struct StepInfo {
    pub kind: StepKind,
    /// Its line of the perf log, before the times.
    pub label: String,
    /// The Vulkan kernel that does it, and how that is tiled.
    pub variant: String,
    /// For a step whose variant can be tuned, what it shares with those that the same variant suits.
    pub(crate) problem: Option<String>,
    pub on_gpu: bool,
    pub nodes: Vec<Arc<Origin>>,
    /// Of its output, in ONNX's order of axes.
    pub shape: Vec<usize>,
    /// Twice the multiply-adds of the direct algorithm.
    pub flops: f64,
    /// The share of them that its kernel really does, which is less with Winograd's algorithm.
    pub share_of_work: f64,
    /// Whether it multiplies integers, or may round its operands to them.
    pub is_integer: bool,
    /// Float32, unless its back end holds or multiplies any of its floats in 16 bits.
    pub precision: DType,
    /// Read and written, each element counted once, and a product's weights as narrow as they are held.
    pub bytes: f64,
    /// Recorded dispatches and copy commands.
    pub dispatches: usize,
    /// Whether it waits for the steps before it.
    pub barrier: bool,
    /// Constants are left out. A transfer reads its tensor, and writes nothing.
    pub reads: Vec<Handle>,
    pub writes: Vec<Handle>,
}

impl StepInfo {
    /// As the CPU runs it.
    pub(crate) fn of(step: &Step) -> Self {
        let moves = matches!(step.prim, Prim::Map | Prim::Gather | Prim::Scatter(None) | Prim::Append { .. })
            && step.expr.is_move();
        let updated = matches!(step.prim, Prim::Scatter(_)).then(|| step.target());
        Self {
            kind: if moves { StepKind::Copy } else { StepKind::Compute },
            label: if step.is_copy() { copy_label(step) } else { compute_label(step) },
            nodes: step.nodes.clone(),
            flops: 2.0 * step.multiply_adds(),
            is_integer: computes_in_integers(step),
            bytes: bytes_moved(step),
            reads: step.reads().filter_map(View::buffer).chain(updated).map(Handle::from).collect(),
            writes: vec![step.target().into()],
            ..Self::bare(shown_shape(step))
        }
    }

    /// For a product or a convolution whose back end has rounded its weights.
    pub(crate) fn count_weights_as_f16(&mut self, step: &Step) {
        let counted = 4.0 - matrix_of_weights(step).map_or(0.0, spared_a_weight);
        self.bytes -= step.inputs[1].layout.distinct_len() as f64 * (counted - 2.0);
    }

    /// Twice the multiply-adds that its kernel really does.
    pub fn real_flops(&self) -> f64 {
        self.flops * self.share_of_work
    }

    /// A buffer's trip across the bus.
    pub(crate) fn transfer(kind: StepKind, buffer: Buffer) -> Self {
        let label =
            format!("{} {} n={}", kind.name().to_uppercase(), buffer.dtype.compute_type().name(), buffer.len);
        Self {
            kind,
            label,
            bytes: buffer.bytes() as f64,
            on_gpu: true,
            dispatches: 1,
            reads: vec![buffer.into()],
            ..Self::bare(vec![buffer.len])
        }
    }

    /// What takes the place of that trip for a tensor that stays on the device.
    pub(crate) fn resident(buffer: Buffer) -> Self {
        let compute_type = buffer.dtype.compute_type().name();
        let len = buffer.len;
        let label =
            format!("CPY {compute_type}->{compute_type} src({len},1,1,1,1) dst({len},1,1,1,1) [contig]");
        Self { label, bytes: 2.0 * buffer.bytes() as f64, ..Self::transfer(StepKind::Copy, buffer) }
    }

    /// An operator that runs on the host.
    pub(crate) fn host(node: Option<&Arc<Origin>>, shape: Vec<usize>, bytes: usize) -> Self {
        let label = format!("HOST {}", node.map_or("", |node| &node.op));
        Self { label, nodes: node.into_iter().cloned().collect(), bytes: bytes as f64, ..Self::bare(shape) }
    }

    fn bare(shape: Vec<usize>) -> Self {
        Self {
            kind: StepKind::Compute,
            label: String::new(),
            variant: String::new(),
            problem: None,
            on_gpu: false,
            nodes: Vec::new(),
            shape,
            flops: 0.0,
            share_of_work: 1.0,
            is_integer: false,
            precision: DType::F32,
            bytes: 0.0,
            dispatches: 0,
            barrier: false,
            reads: Vec::new(),
            writes: Vec::new(),
        }
    }
}

/// The output's shape with its channels where ONNX has them.
fn shown_shape(step: &Step) -> Vec<usize> {
    let mut shape = step.output.shape().to_vec();
    match step.prim {
        Prim::RegionConv(window) if window.pass == Pass::Filter => shape.rotate_right(1),
        Prim::Conv(_) | Prim::RegionConv(_) | Prim::Pool(..) => shape[1..].rotate_right(1),
        _ => {}
    }
    shape
}

fn computes_in_integers(step: &Step) -> bool {
    let codes = matrix_of_weights(step).and_then(Tensor::quantized);
    step.inputs.first().is_some_and(|view| !view.compute_type().is_float())
        || codes.is_some_and(|codes| codes.allows_int8)
}

/// Each element that the step reads or writes counts once.
fn bytes_moved(step: &Step) -> f64 {
    let mut bytes = 0;
    for (index, view) in step.views().enumerate() {
        let elements = match step.prim {
            Prim::GroupedMatMul if index == 0 => {
                view.layout.distinct_len().min(step.multiply_adds() as usize)
            }
            Prim::Gather if index == 0 => step.output.layout.len(),
            Prim::Scatter(_) if index == step.inputs.len() => step.inputs[0].layout.len(),
            _ => view.layout.distinct_len(),
        };
        bytes += elements * view.storage().size(view.compute_type());
    }
    match matrix_of_weights(step) {
        Some(weights) => {
            bytes as f64 - step.inputs[1].layout.distinct_len() as f64 * spared_a_weight(weights)
        }
        None => bytes as f64,
    }
}

fn matrix_of_weights(step: &Step) -> Option<&Tensor> {
    let is_product = matches!(step.prim, Prim::MatMul | Prim::NormedMatMul { .. });
    step.inputs.get(1).filter(|_| is_product).and_then(View::constant)
}

/// The bytes that each of a product's weights takes less than a float32.
fn spared_a_weight(weights: &Tensor) -> f64 {
    let width = |tensor: &Tensor| tensor.known_float_format().map_or(4, FloatFormat::bytes) as f64;
    match weights.quantized() {
        Some(matrix) => 4.0 - matrix.bits as f64 / 8.0 - width(&matrix.scales) / matrix.block as f64,
        None => 4.0 - width(weights),
    }
}

/// Innermost axis first, padded to five.
fn axes(view: &View) -> String {
    let padding = std::iter::repeat_n(&1, 5usize.saturating_sub(view.shape().len()));
    view.shape().iter().rev().chain(padding).map(usize::to_string).collect::<Vec<_>>().join(",")
}

fn copy_label(step: &Step) -> String {
    let from = step.operands.first().unwrap_or(&step.output);
    let to = &step.output;
    let name = match from.layout.is_broadcast() {
        _ if !to.covers_buffer() || step.expr.code.len() > 1 => "CPY",
        true => "DUP",
        false => "CONT",
    };
    let path = match to.shape().iter().rev().skip(4).any(|&size| size > 1) {
        _ if from.layout.is_dense() && to.layout.is_dense() => "contig",
        true => "5d",
        false => "4d",
    };
    format!(
        "{name} {}->{} src({}) dst({}) [{path}]",
        from.compute_type().name(),
        to.compute_type().name(),
        axes(from),
        axes(to)
    )
}

fn compute_label(step: &Step) -> String {
    let data = step.inputs.first().filter(|_| !matches!(step.prim, Prim::Append { .. }));
    let compute_type = data.unwrap_or(&step.output).compute_type().name();
    let plain = |name: &str| format!("{name} {compute_type} ({})", axes(&step.output));
    let upper = |op: &Reduction| format!("{op:?}").to_uppercase();
    let head = match &step.prim {
        Prim::Map => plain("MAP"),
        Prim::Reduce(op) => {
            format!("{} k={}", plain(&upper(op)), step.inputs[0].layout.len() / step.output.layout.len())
        }
        Prim::Rows(RowOp::Softmax) => plain("SOFT_MAX"),
        Prim::Rows(RowOp::LogSoftmax) => plain("LOG_SOFT_MAX"),
        Prim::Rows(RowOp::Normalize { center, .. }) => plain(if *center { "NORM" } else { "RMS_NORM" }),
        Prim::Rows(RowOp::Scan(op)) => plain(&format!("CUM{}", upper(op))),
        Prim::Pool(op, window) => plain(&format!("POOL_{}D_{}", window.len(), upper(op))),
        Prim::Attention { .. } => {
            format!("{} keys={}", plain("FLASH_ATTN"), step.inputs[1].shape()[step.output.layout.rank() - 1])
        }
        Prim::RegionConv(window) => region_conv_label(step, window),
        Prim::Recurrent(_) => format!("{} gates={}", plain("RECURRENT"), step.inputs[1].shape()[1]),
        Prim::GroupedMatMul => format!("{} k={}", plain("MUL_MAT_ID"), step.inputs[2].shape()[3]),
        Prim::Gather => plain("GET_ROWS"),
        Prim::Append { .. } => plain("SET_ROWS"),
        Prim::Scatter(_) => format!("SET_ROWS {compute_type} ({})", axes(&step.inputs[0])),
        Prim::MatMul | Prim::NormedMatMul { .. } | Prim::Conv(_) => product_label(step),
    };
    format!("{head} {}", epilogue_label(step)).trim_end().into()
}

/// As in ggml, m counts the weights' outputs and n the rows or pixels.
fn product_label(step: &Step) -> String {
    let product = Product::new(step);
    let Product { batches, rows, columns, depth, .. } = product;
    let (name, m, batch_word) = match &step.prim {
        Prim::Conv(window) if product.is_depthwise() => (format!("CONV_{}D_DW", window.len()), batches, None),
        Prim::Conv(window) => (format!("CONV_{}D", window.len()), batches * columns, Some("groups")),
        Prim::NormedMatMul { .. } => ("RMS_NORM_MUL_MAT".into(), columns, Some("batch")),
        _ => ("MUL_MAT".into(), columns, Some("batch")),
    };
    let label = format!("{name} {} m={m} n={rows} k={depth}", step.inputs[0].compute_type().name());
    match batch_word {
        Some(word) if batches > 1 => format!("{label} {word}={batches}"),
        _ => label,
    }
}

fn region_conv_label(step: &Step, window: &RegionWindow) -> String {
    let data = step.inputs[0].shape();
    let compute_type = step.inputs[0].compute_type().name();
    let filters = step.output.shape()[3];
    let pixels = step.output.layout.len() / filters;
    let depth = step.inputs[1].layout.len() / filters;
    let region = if step.inputs.len() > 2 { "REGION_" } else { "" };
    let depthwise = if data[3] == filters && window.group_channels(data) == 1 { "_DW" } else { "" };
    let pass = match window.pass {
        Pass::Forward => "",
        Pass::Input => "_BACK_INPUT",
        Pass::Filter => "_BACK_FILTER",
    };
    format!("{region}CONV_2D{depthwise}{pass} {compute_type} m={filters} n={pixels} k={depth}")
}

/// Such as `+bias+silu`.
fn epilogue_label(step: &Step) -> String {
    let code = &step.expr.code;
    let is_bias =
        |reg: usize| matches!(code[reg].op, Op::Operand(i) if step.operands[i].constant().is_some());
    let mut words: Vec<String> = Vec::new();
    for instr in code {
        let word = match instr.op {
            Op::Binary(Binary::Add, _, b) if is_bias(b) => "bias".into(),
            Op::Binary(Binary::Max, _, b) if matches!(code[b].op, Op::Literal(x) if !x.is_true()) => {
                "relu".into()
            }
            Op::Binary(Binary::Mul, a, b) if code[b].op == Op::Unary(Unary::Sigmoid, a) => {
                words.pop_if(|word| word == "sigmoid");
                "silu".into()
            }
            Op::Binary(f, ..) => format!("{f:?}"),
            Op::Unary(f, _) => format!("{f:?}"),
            Op::Select(..) => "where".into(),
            Op::Convert(_) | Op::Narrow(..) => "cast".into(),
            Op::Result | Op::Operand(_) | Op::Literal(_) => continue,
        };
        words.push(word.to_lowercase());
    }
    words.iter().map(|word| format!("+{word}")).collect()
}
