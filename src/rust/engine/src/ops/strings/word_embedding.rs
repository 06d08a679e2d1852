//! WordConvEmbedding: a vector for each word, from a convolution over its characters.

use crate::ops::arrays::indexing::take;
use crate::ops::arrays::shape::require_shape;
use crate::ops::images::convolution::add_bias;
use crate::ops::prelude::*;
use crate::program::{Reduction, WindowAxis};

/// Words are rows of character numbers, padded with 0. One that starts with 0 gives zeros.
fn word_conv_embedding(node: &Node, b: &mut Builder) -> Result<Value> {
    let (words, [_, longest]) = node.input_of_rank(0)?;
    let (weights, [filters, _, taps, features]) = node.input_of_rank(1)?;
    let stated = [
        node.attr_or("embedding_size", filters)?,
        1,
        node.attr_or("conv_window_size", taps)?,
        node.attr_or("char_embedding_size", features)?,
    ];
    require_shape("its filter", weights, &stated)?;
    ensure!((1..=longest).contains(&taps), Model, "a window of {taps} does not fit words of {longest}");
    let places = longest - taps + 1;

    let characters = take(b, node.input_of_rank::<2>(3)?.0, 0, words)?.move_axis(2, 1);
    let window = WindowAxis { taps, stride: 1, dilation: 1, before: 0 };
    let sums = b.conv(&characters, &weights.select(1, 0).move_axis(2, 1), 1, &[window], &[places])?;
    let sums = add_bias(b, sums, Some(node.input(2)?))?;
    let is_character = b.map([words], |[number]| number.gt(0).cast(DType::I32))?;
    let lengths = b.reduce(Reduction::Sum, &is_character, &[1])?.unsqueeze(2);
    let inputs = [&sums, &Value::iota(DType::I32, places)?, &lengths];
    let inside =
        b.map(inputs, |[sum, place, length]| (place + taps).le(length.max(taps)).select(sum.tanh(), -1))?;
    let best = b.reduce(Reduction::Max, &inside, &[2])?.select(2, 0);
    b.map([&best, &words.slice(1, 0, 1, 1)], |[best, first]| first.gt(0).select(best, 0))
}

pub const OPERATORS: &[Operator] =
    &[one("WordConvEmbedding", 1, word_conv_embedding).domain("com.microsoft")];
