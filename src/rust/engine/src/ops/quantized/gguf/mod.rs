//! DequantizePacked and GatherPacked, which read the block formats of GGUF files.

mod codebooks;
mod fields;
mod scaled;

use crate::interrupt::heeding;
use crate::ops::arrays::indexing::take;
use crate::ops::arrays::shape::{require_shape, sizes};
use crate::ops::prelude::*;
use crate::tensor::{Tensor, checked_len};

/// Gives one element of a block, by its position there.
type Decode = fn(fields::Block, usize) -> f32;

/// A name, GGML's number for it, the elements and the bytes of a block, and how they are read.
type Format = (&'static str, i64, usize, usize, Decode);

const FORMATS: &[Format] = &[
    ("gguf:q4_0", 2, 32, 18, scaled::q4_0),
    ("gguf:q4_1", 3, 32, 20, scaled::q4_1),
    ("gguf:q5_0", 6, 32, 22, scaled::q5_0),
    ("gguf:q5_1", 7, 32, 24, scaled::q5_1),
    ("gguf:q8_0", 8, 32, 34, |block, at| block.half(0) * block.signed(2 + at)),
    ("gguf:q8_1", 9, 32, 36, |block, at| block.half(0) * block.signed(4 + at)),
    ("gguf:q2_k", 10, 256, 84, scaled::q2_k),
    ("gguf:q3_k", 11, 256, 110, scaled::q3_k),
    ("gguf:q4_k", 12, 256, 144, scaled::q4_k),
    ("gguf:q5_k", 13, 256, 176, scaled::q5_k),
    ("gguf:q6_k", 14, 256, 210, scaled::q6_k),
    ("gguf:q8_k", 15, 256, 292, |block, at| f32::from_bits(block.word(0)) * block.signed(4 + at)),
    ("gguf:iq2_xxs", 16, 256, 66, codebooks::iq2_xxs),
    ("gguf:iq2_xs", 17, 256, 74, codebooks::iq2_xs),
    ("gguf:iq3_xxs", 18, 256, 98, codebooks::iq3_xxs),
    ("gguf:iq1_s", 19, 256, 50, codebooks::iq1_s),
    ("gguf:iq4_nl", 20, 32, 18, scaled::iq4_nl),
    ("gguf:iq3_s", 21, 256, 110, codebooks::iq3_s),
    ("gguf:iq2_s", 22, 256, 82, codebooks::iq2_s),
    ("gguf:iq4_xs", 23, 256, 136, scaled::iq4_xs),
    ("gguf:iq1_m", 29, 256, 56, codebooks::iq1_m),
    ("gguf:tq1_0", 34, 256, 54, scaled::tq1_0),
    ("gguf:tq2_0", 35, 256, 66, |block, at| block.half(64) * (block.planes(0, 2, 32, at) as f32 - 1.0)),
    ("gguf:mxfp4", 39, 32, 17, scaled::mxfp4),
    ("gguf:nvfp4", 40, 64, 36, scaled::nvfp4),
    (
        "gguf:q1_0",
        41,
        128,
        18,
        |block, at| if block.field(2, 1, at) == 1 { block.half(0) } else { -block.half(0) },
    ),
    ("gguf:q2_0", 42, 64, 18, |block, at| block.half(0) * (block.field(2, 2, at) as f32 - 1.0)),
];

/// Plain floats, which only GatherPacked takes.
const FLOATS: &[Format] = &[
    ("float32", 0, 1, 4, |block, _| f32::from_bits(block.word(0))),
    ("float16", 1, 1, 2, |block, _| block.half(0)),
    ("bfloat16", 30, 1, 2, |block, _| f32::from_bits(block.short(0) << 16)),
];

/// The blocks of `bytes`, as a tensor of `shape` in the type that the node names.
fn decode(
    node: &Node,
    b: &mut Builder,
    bytes: &Value,
    format: Format,
    shape: Vec<usize>,
    usual: DType,
) -> Result<Value> {
    let (name, _, elements, size, element) = format;
    let dtype = node.attr_opt("output_dtype")?.map_or(Ok(usual), DType::from_code)?;
    ensure!(dtype.is_float() && dtype.bits() >= 16, Model, "it cannot give {dtype}");
    ensure!(bytes.dtype() == DType::U8, Model, "its blocks are {}, not bytes", bytes.dtype());
    let is_whole = shape.last().is_some_and(|last| last % elements == 0);
    ensure!(is_whole, Model, "rows of shape {} are not whole blocks of {elements}", show(&shape));
    let needed = checked_len(&shape)? / elements * size;
    ensure!(
        bytes.len() == needed,
        Model,
        "it has {} bytes, but {name} [{}] needs {needed}",
        bytes.len(),
        show(&shape)
    );
    let floats = b.host(&[bytes], move |inputs| {
        let fill = |floats: &mut [f32]| {
            for (floats, block) in heeding(floats.chunks_mut(elements).zip(inputs[0].as_slice().chunks(size)))
            {
                floats
                    .iter_mut()
                    .enumerate()
                    .for_each(|(at, float)| *float = element(fields::Block(block), at));
            }
            Ok(())
        };
        Ok(vec![Tensor::build(DType::F32, &shape, fill)?])
    })?;
    b.cast(&floats[0], dtype)
}

fn dequantize_packed(node: &Node, b: &mut Builder) -> Result<Value> {
    let name: &str = node.attr("format")?;
    let Some(&format) = FORMATS.iter().find(|format| format.0 == name) else {
        bail!(Unsupported, "the format `{name}` is not supported")
    };
    decode(node, b, node.input_of_rank::<1>(0)?.0, format, sizes(node.attr("shape")?)?, DType::F32)
}

/// Only the rows that are asked for are decoded. An index outside the table takes its first row.
fn gather_packed(node: &Node, b: &mut Builder) -> Result<Value> {
    let number: i64 = node.attr("packed_type")?;
    let Some(&format) = FORMATS.iter().chain(FLOATS).find(|format| format.1 == number) else {
        bail!(Unsupported, "the format {number} is not supported")
    };
    let (table, [rows, _]) = node.input_of_rank(0)?;
    let width: usize = node.attr("K")?;
    require_shape("its table", table, &[rows, width / format.2 * format.3])?;
    let ids = b.map([node.input(1)?], |[id]| (id.ge(0) & id.lt(rows)).select(id, 0))?;
    let bytes = take(b, table, 0, &ids)?;
    decode(node, b, &bytes, format, [ids.shape(), &[width]].concat(), DType::BF16)
}

pub const OPERATORS: &[Operator] = &[
    one("DequantizePacked", 29, dequantize_packed).host(),
    one("GatherPacked", 1, gather_packed).host().domain("com.microsoft"),
];
