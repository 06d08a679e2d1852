//! ONNX's operators, each a function that emits primitives. A folder holds a family, and each of its files ends with
//! its rows of the table.

mod algebra;
mod arrays;
mod attributes;
mod caches;
mod derived;
mod elementwise;
mod flow;
mod graph;
mod images;
mod learning;
mod node;
mod quantized;
mod scalars;
mod schedule;
mod signals;
mod statistics;
mod strings;
mod table;
mod transformers;
mod unrolling;

pub use caches::{Caches, Growth, Link, Prelude, unsuited};
pub use graph::{Folded, Lowering};
pub use quantized::qdq::read_codes;
pub use table::{Operator, check_support, is_random, operators};

pub use crate::graph::newest_opset;

/// What every file of operators uses.
mod prelude {
    pub(super) use super::node::Node;
    pub(super) use super::table::{Operator, many, one};
    pub use crate::lower::{Builder, Item, Term, Value};
    pub use crate::tensor::{DType, show};
    pub use crate::{Result, bail, ensure};
}

const FAMILIES: &[&[&[Operator]]] = &[
    algebra::TABLES,
    arrays::TABLES,
    elementwise::TABLES,
    flow::TABLES,
    images::TABLES,
    learning::TABLES,
    quantized::TABLES,
    signals::TABLES,
    statistics::TABLES,
    strings::TABLES,
    transformers::TABLES,
];
