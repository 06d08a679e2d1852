//! One dispatch: a template with what it is specialised on, and its buffers and parameters.

mod epilogue;
pub mod formula;
mod key;

use std::ops::Range;

pub use epilogue::{each, widest};
use key::Declaration;
pub use key::ShaderKey;
use minijinja::Value;

use crate::gpu::weights::{Form, Packing, codes};
use crate::program::{Storage, View};
use crate::tensor::{ComputeType, Layout, Quantized, Tensor};

/// Invocations in a workgroup. Every device allows 128.
pub const THREADS: usize = 128;

/// A binding starts on a multiple of this many 32-bit elements, which meets every device's alignment.
pub const BINDING_STEP: usize = 64;

pub enum Binding {
    /// A range of elements of a view's source.
    Part(View, Range<usize>),
    Packed(Tensor, Packing),
    /// These bytes of the step's scratch space.
    Scratch(Range<usize>),
    /// Where a kernel reports an index that is out of range, or a value that f16 cannot hold.
    Status,
}

/// The same for a view's own elements.
pub fn binding_step(view: &View) -> usize {
    if is_narrow(view) { 2 * BINDING_STEP } else { BINDING_STEP }
}

pub fn is_narrow(view: &View) -> bool {
    view.storage() == Storage::F16
}

/// The elements to bind so that a kernel can reach all of a view.
pub fn bound_range(view: &View) -> Range<usize> {
    let extent = view.layout.extent();
    extent.start as usize / binding_step(view) * binding_step(view)..extent.end as usize
}

/// What is defined is compiled into the shader. A parameter is not, so a new value needs no new pipeline.
pub struct Launch {
    pub key: ShaderKey,
    /// How plans name the kernel. The first launch speaks for its step.
    pub variant: String,
    /// While a model is tuned, the key of the product that it belongs to.
    pub problem: Option<String>,
    pub groups: usize,
    /// How often the step's launches run, one after another. The first launch speaks for its step.
    pub rounds: usize,
    pub bindings: Vec<Binding>,
    pub words: Vec<u32>,
}

impl Launch {
    pub fn new(template: &'static str, groups: usize) -> Self {
        let key = ShaderKey { template, ..ShaderKey::default() };
        Self {
            key,
            variant: template.into(),
            problem: None,
            groups,
            rounds: 1,
            bindings: Vec::new(),
            words: Vec::new(),
        }
    }

    pub fn define(&mut self, name: &'static str, value: impl Into<Value>) {
        self.key.definitions.insert(name, value.into());
    }

    pub fn has(&self, name: &str) -> bool {
        self.key.definitions.contains_key(name)
    }

    /// Whether its shader is of a kind that is slow to compile.
    pub fn is_long(&self) -> bool {
        self.has("tile") || self.has("sides")
    }

    /// Declares `check_range`, with which the shader reports a value that f16 cannot hold.
    pub fn check_range(&mut self) {
        if !self.has("checks_range") {
            self.define("checks_range", true);
            self.bind("overflow", Binding::Status, ComputeType::I32, false, true);
        }
    }

    /// An `i32` that the shader reads as `p.{name}`.
    pub fn parameter(&mut self, name: impl Into<String>, value: impl TryInto<i64>) {
        self.key.parameters.push(name.into());
        self.words.push(value.try_into().unwrap_or(i64::MAX) as u32);
    }

    /// Runs it so many times, with `p.round` counting them. This comes before any other parameter, and all of them
    /// must fit the push constants.
    pub fn repeat(&mut self, rounds: usize) {
        self.rounds = rounds;
        self.parameter("round", 0);
    }

    /// Declares `name` as an array of `compute_type`, or of vectors of four.
    pub fn bind(
        &mut self,
        name: &str,
        binding: Binding,
        compute_type: ComputeType,
        as_vectors: bool,
        is_written: bool,
    ) {
        let element = match binding {
            Binding::Status => "atomic<i32>".into(),
            _ => type_name(compute_type.name(), as_vectors),
        };
        self.key.types.insert(compute_type.name());
        self.bind_as(name, binding, &element, is_written);
    }

    /// Declares `name` as an array of the WGSL type `element`.
    pub fn bind_as(&mut self, name: &str, binding: Binding, element: &str, is_written: bool) {
        let declaration = Declaration { name: name.into(), element: element.into(), value: None, is_written };
        self.key.buffers.push(declaration);
        self.bindings.push(binding);
    }

    /// Binds a view, and returns the offset that the binding starts at. The shader reaches it through `read_{name}`
    /// and `write_{name}`, which take its compute_type however it is stored.
    pub fn bind_view(&mut self, name: &str, view: &View, as_vectors: bool, is_written: bool) -> isize {
        let range = bound_range(view);
        let start = range.start as isize;
        let value = type_name(view.compute_type().name(), as_vectors);
        let element = if is_narrow(view) { type_name("f16", as_vectors) } else { value.clone() };
        self.key.types.insert(view.compute_type().name());
        self.key.buffers.push(Declaration { name: name.into(), element, value: Some(value), is_written });
        self.bindings.push(Binding::Part(view.clone(), range));
        if is_written && is_narrow(view) {
            self.check_range();
        }
        start
    }

    /// Binds the codes as `right`, which `octets.wgsl` reads if they are `in_octets`, and the other part as `scales`.
    pub fn bind_codes(&mut self, constant: &Tensor, matrix: &Quantized, packing: Packing, in_octets: bool) {
        self.define("panel", packing.width);
        self.define("block", matrix.block);
        self.define("bits", matrix.bits);
        self.define("k", matrix.depth);
        self.define("n", packing.panels.columns);
        self.define("has_zeros", matrix.has_zeros());
        self.define("scale_type", format!("{:?}", codes::scale_storage(matrix)));
        let scales = Packing { form: Form::Scales, ..packing.clone() };
        self.bind_as("scales", Binding::Packed(constant.clone(), scales), "vec2<u32>", false);
        let words = if matrix.bits == 4 && !in_octets { "vec2<u32>" } else { "vec4<u32>" };
        self.bind_as("right", Binding::Packed(constant.clone(), packing), words, false);
    }

    /// Declares `fn {name}(position: i32) -> i32`, which gives a layout's offsets less `start`.
    pub fn layout(&mut self, name: &str, layout: &Layout, start: isize) {
        self.parameter(format!("{name}_base"), layout.offset - start);
        for axis in 0..layout.rank() {
            self.parameter(format!("{name}_stride{axis}"), layout.strides[axis]);
            if axis > 0 {
                self.parameter(format!("{name}_size{axis}"), layout.shape[axis]);
            }
        }
        self.key.layouts.push((name.into(), layout.rank()));
    }
}

fn type_name(scalar: &str, as_vectors: bool) -> String {
    if as_vectors { format!("vec4<{scalar}>") } else { scalar.into() }
}
