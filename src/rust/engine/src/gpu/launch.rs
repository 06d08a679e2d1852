//! One dispatch: a template with the facts that it is specialised on, and its buffers and parameters.

use std::ops::Range;

use minijinja::Value;

use super::facts::{Declaration, Facts, GridView};
use super::formula;
use super::weights::Packing;
use crate::plan::Grid;
use crate::program::{Expr, Op, Step, Storage, View};
use crate::tensor::{ComputeType, Layout, Tensor};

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

/// Sizes that a shader would have to be compiled again for are its facts. The others are parameters.
pub struct Launch {
    pub facts: Facts,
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
        let facts = Facts { template, ..Facts::default() };
        Self {
            facts,
            variant: template.into(),
            problem: None,
            groups,
            rounds: 1,
            bindings: Vec::new(),
            words: Vec::new(),
        }
    }

    pub fn fact(&mut self, name: &'static str, value: impl Into<Value>) {
        self.facts.named.insert(name, value.into());
    }

    pub fn has(&self, fact: &str) -> bool {
        self.facts.named.contains_key(fact)
    }

    /// Whether its shader is of a kind that is slow to compile.
    pub fn is_long(&self) -> bool {
        self.has("tile") || self.has("sides")
    }

    /// Declares `check_range`, with which the shader reports a value that f16 cannot hold.
    pub fn check_range(&mut self) {
        if !self.has("checks_range") {
            self.fact("checks_range", true);
            self.bind("overflow", Binding::Status, ComputeType::I32, false, true);
        }
    }

    /// An `i32` that the shader reads as `p.{name}`.
    pub fn parameter(&mut self, name: impl Into<String>, value: impl TryInto<i64>) {
        self.facts.parameters.push(name.into());
        self.words.push(value.try_into().unwrap_or(i64::MAX) as u32);
    }

    /// Runs it so many times, with `p.round` counting them. This comes before any other parameter, and all of them
    /// must fit the push constants.
    pub fn repeat(&mut self, rounds: usize) {
        self.rounds = rounds;
        self.parameter("round", 0);
    }

    /// Declares `name` as an array of `lane`, or of vectors of four.
    pub fn bind(
        &mut self,
        name: &str,
        binding: Binding,
        lane: ComputeType,
        as_vectors: bool,
        is_written: bool,
    ) {
        let element = match binding {
            Binding::Status => "atomic<i32>".into(),
            _ => type_name(lane.name(), as_vectors),
        };
        self.facts.lanes.insert(lane.name());
        self.bind_as(name, binding, &element, is_written);
    }

    /// Declares `name` as an array of the WGSL type `element`.
    pub fn bind_as(&mut self, name: &str, binding: Binding, element: &str, is_written: bool) {
        let declaration = Declaration { name: name.into(), element: element.into(), value: None, is_written };
        self.facts.buffers.push(declaration);
        self.bindings.push(binding);
    }

    /// Binds a view, and returns the offset that the binding starts at. The shader reaches it through `read_{name}`
    /// and `write_{name}`, which take its lane however it is stored.
    pub fn bind_view(&mut self, name: &str, view: &View, as_vectors: bool, is_written: bool) -> isize {
        let range = bound_range(view);
        let start = range.start as isize;
        let value = type_name(view.compute_type().name(), as_vectors);
        let element = if is_narrow(view) { type_name("f16", as_vectors) } else { value.clone() };
        self.facts.lanes.insert(view.compute_type().name());
        self.facts.buffers.push(Declaration { name: name.into(), element, value: Some(value), is_written });
        self.bindings.push(Binding::Part(view.clone(), range));
        if is_written && is_narrow(view) {
            self.check_range();
        }
        start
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
        self.facts.layouts.push((name.into(), layout.rank()));
    }

    /// Binds the step's views from `first` on as `v0`, `v1`, .., and declares what `epilogue.wgsl` needs to
    /// read them and to run the formula, `width` columns at a time.
    pub fn epilogue(&mut self, step: &Step, grid: &Grid, first: usize, width: usize) {
        self.parameter("rows", grid.rows);
        self.parameter("columns", grid.columns);
        let sizes = &grid.row_layouts[0].shape;
        (1..sizes.len()).for_each(|axis| self.parameter(format!("size{axis}"), sizes[axis]));

        let output = grid.row_layouts.len() - 1;

        for (index, view) in step.views().enumerate().skip(first) {
            let (name, stride) = (format!("v{index}"), grid.column_strides[index]);
            // The axes of an input beyond the grid's must keep the alignment too.
            let inner =
                view.layout.axes(step.output.layout.rank().min(view.layout.rank())..view.layout.rank());
            let is_aligned =
                is_aligned(&grid.row_layouts[index]) && inner.moving_axes().all(|axis| axis.1 % 4 == 0);
            let as_vectors = width == 4 && stride == 1 && is_aligned;
            let start = self.bind_view(&name, view, as_vectors, index == output);
            self.parameter(format!("{name}_base"), grid.row_layouts[index].offset - start);
            let strides = &grid.row_layouts[index].strides;
            (0..strides.len()).for_each(|axis| self.parameter(format!("{name}_stride{axis}"), strides[axis]));
            let column_stride = if stride == 0 || stride == 1 {
                stride.to_string()
            } else {
                self.parameter(format!("{name}_column"), stride);
                format!("p.{name}_column")
            };
            let is_operand = (step.inputs.len()..output).contains(&index);
            self.facts.views.push(GridView {
                name,
                lane: view.compute_type().name(),
                as_vectors,
                column_stride,
                is_operand,
            });
        }

        self.fact("row_axes", sizes.len());
        self.fact("width", width);
        self.fact("result", step.expr.result_type().unwrap_or(ComputeType::I32).name());
        self.formula("formula", &step.expr, step.inputs.len());
    }

    /// Gives the statements of `expr` as the fact `name`, and its literals as parameters.
    pub fn formula(&mut self, name: &'static str, expr: &Expr, first_operand: usize) {
        for (at, instr) in expr.code.iter().enumerate() {
            if let Op::Literal(value) = instr.op {
                let mut words = [0u32; 2];
                instr.compute_type.write(bytemuck::cast_slice_mut(&mut words), 0, value);
                (0..instr.compute_type.size() / 4)
                    .for_each(|half| self.parameter(format!("{name}{at}_{half}"), words[half]));
            }
        }
        self.facts.lanes.extend(expr.code.iter().map(|instr| instr.compute_type.name()));
        self.facts.formulas.insert(name, formula::statements(name, expr, first_operand));
    }
}

fn type_name(scalar: &str, as_vectors: bool) -> String {
    if as_vectors { format!("vec4<{scalar}>") } else { scalar.into() }
}

/// Whether every element of the layout starts a vector of four.
pub fn is_aligned(layout: &Layout) -> bool {
    is_aligned_to(layout, 4)
}

pub fn is_aligned_to(layout: &Layout, elements: isize) -> bool {
    layout.offset % elements == 0 && layout.moving_axes().all(|(_, stride)| stride % elements == 0)
}
