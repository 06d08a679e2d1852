//! All that a shader's text depends on, which is therefore the key of its pipeline.
//!
//! The lists are plain data, since the template's own values are slow to hash and to compare.

use std::collections::{BTreeMap, BTreeSet};

use minijinja::{Value, context};

#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct ShaderKey {
    pub template: &'static str,
    pub definitions: BTreeMap<&'static str, Value>,
    /// The statements of each.
    pub formulas: BTreeMap<&'static str, Vec<String>>,
    pub buffers: Vec<Declaration>,
    pub views: Vec<GridView>,
    pub parameters: Vec<String>,
    /// The name and the rank of each.
    pub layouts: Vec<(String, usize)>,
    /// The names of those that it uses.
    pub types: BTreeSet<&'static str>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Declaration {
    pub name: String,
    /// A WGSL type.
    pub element: String,
    /// For a view, the type that its elements are read and written as.
    pub value: Option<String>,
    pub is_written: bool,
}

/// A view that `epilogue.wgsl` reads or writes.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct GridView {
    pub name: String,
    pub compute_type: &'static str,
    /// The WGSL type of the columns that an invocation takes at a time.
    pub loaded: String,
    pub as_vectors: bool,
    /// A WGSL expression.
    pub column_stride: String,
    pub is_operand: bool,
}

impl ShaderKey {
    /// What the template sees. Parameters are `pushed`, or else in a buffer of their own.
    pub fn context(&self, pushed: bool, is_software: bool) -> Value {
        let buffer = |Declaration { name, element, value, is_written }: &Declaration| {
            context! { name, element, value, is_written }
        };
        let view =
            |GridView { name, compute_type, loaded, as_vectors, column_stride, is_operand }: &GridView| {
                context! { name, type => compute_type, loaded, as_vectors, column_stride, is_operand }
            };
        let mut all = self.definitions.clone();
        all.extend(self.formulas.iter().map(|(&name, statements)| (name, statements.clone().into())));
        all.extend([
            ("buffers", self.buffers.iter().map(buffer).collect()),
            ("views", self.views.iter().map(view).collect()),
            ("parameters", self.parameters.clone().into()),
            ("layouts", self.layouts.iter().map(|(name, rank)| context! { name, rank }).collect()),
            ("types", self.types.iter().copied().collect()),
            ("stores_f16", self.buffers.iter().any(|buffer| buffer.element.contains("f16")).into()),
            ("is_software", is_software.into()),
            ("pushed", pushed.into()),
        ]);
        all.into()
    }
}
