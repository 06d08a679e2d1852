//! Formulas that pass one value through simple operations, as those around quantised and bfloat16 products do.
//!
//! Post-ops keep a few vectors in registers from their load to their narrow store, where the interpreter makes a pass
//! over memory for each instruction. The two give the same values, but for the code of NaN, which ONNX leaves open.

mod find;
mod run;

use super::access::Access;
use crate::cpu::simd::Simd;
use crate::program::Storage;

pub struct PostOps {
    ops: Vec<PostOp>,
    /// Without it, the values replace the results that they came from.
    output: Option<Place>,
    simd: Simd,
}

/// The results that post-ops start from. A map has none.
#[derive(Clone, Copy)]
pub struct Results<'a> {
    pub start: *mut f32,
    pub pitch: usize,
    /// An int32 for each column, which is added first.
    pub offsets: Option<&'a [i32]>,
}

/// One of the step's views, whose columns are adjacent.
struct Place {
    view: usize,
    access: Access,
}

/// What is the same for all elements.
#[derive(Clone, Copy)]
enum Number {
    Literal(f32),
    Element { view: usize, offset: isize, storage: Storage, is_integer: bool },
}

/// The other side of a sum or a product.
enum Term {
    Number(Number),
    Floats(Place),
    Dequantized { codes: Place, zero: Number, scale: Number },
}

enum PostOp {
    Load(Place),
    AddIntegers(Place),
    ToFloats,
    Add(Term),
    Multiply(Term),
    Subtract(Number),
    Divide(Number),
    Clamp(f32, f32),
    /// It gives the code as a float, or with `as_byte` in the lowest byte of each lane.
    Quantize {
        scale: Number,
        zero: Number,
        low: f32,
        high: f32,
        as_byte: bool,
    },
    /// Any function of the lowest byte.
    LookUp(Box<[u32; 256]>),
}
