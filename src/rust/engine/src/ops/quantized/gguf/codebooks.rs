//! The formats in which four or eight elements together are one entry of a codebook.

use half::f16;

use super::fields::Block;

/// GGML's six codebooks, as `tools/generate/gguf_codebooks.py` writes them. `codebooks.licence` has their terms.
const ENTRIES: &[u8] = include_bytes!("codebooks.bin");

/// An entry is 16 bits, which choose a level for each of its elements, lowest first.
struct Codebook {
    first_entry: usize,
    elements: usize,
    levels: &'static [f32],
}

const IQ2_LEVELS: &[f32] = &[8.0, 25.0, 43.0];
const IQ2_XXS: Codebook = Codebook { first_entry: 0, elements: 8, levels: IQ2_LEVELS };
const IQ2_XS: Codebook = Codebook { first_entry: 256, elements: 8, levels: IQ2_LEVELS };
const IQ2_S: Codebook = Codebook { first_entry: 768, elements: 8, levels: IQ2_LEVELS };
const IQ3_XXS: Codebook =
    Codebook { first_entry: 1792, elements: 4, levels: &[4.0, 12.0, 20.0, 28.0, 36.0, 44.0, 52.0, 62.0] };
const IQ3_S: Codebook =
    Codebook { first_entry: 2048, elements: 4, levels: &[1.0, 3.0, 5.0, 7.0, 9.0, 11.0, 13.0, 15.0] };
const IQ1: Codebook = Codebook { first_entry: 2560, elements: 8, levels: &[-1.0, 0.0, 1.0] };

impl Codebook {
    /// What an entry gives the element at a position of the block.
    fn level(&self, entry: u32, at: usize) -> f32 {
        let choices = u16::from_le_bytes(ENTRIES.as_chunks().0[self.first_entry + entry as usize]);
        let bits = 16 / self.elements;
        self.levels[usize::from(choices) >> (at % self.elements * bits) & ((1 << bits) - 1)]
    }
}

fn sign(bit: u32) -> f32 {
    if bit == 1 { -1.0 } else { 1.0 }
}

/// Seven bits give eight signs, of which an even number are negative.
fn even_sign(bits: u32, at: usize) -> f32 {
    sign(if at % 8 == 7 { (bits & 127).count_ones() & 1 } else { bits >> (at % 8) & 1 })
}

fn scale(block: Block, factor: u32, unit: f32) -> f32 {
    block.half(0) * (0.5 + factor as f32) * unit
}

/// A word for each 32 elements has their signs, and then the factor of their scale.
fn with_signs_and_scale(block: Block, word: u32, at: usize, unit: f32, level: f32) -> f32 {
    scale(block, word >> 28, unit) * level * even_sign(word >> (at / 8 % 4 * 7), at)
}

pub fn iq2_xxs(block: Block, at: usize) -> f32 {
    let start = 2 + at / 32 * 8;
    let level = IQ2_XXS.level(block.byte(start + at / 8 % 4), at);
    with_signs_and_scale(block, block.word(start + 4), at, 0.25, level)
}

pub fn iq2_xs(block: Block, at: usize) -> f32 {
    let bits = block.short(2 + at / 8 * 2);
    scale(block, block.field(66, 4, at / 16), 0.25) * IQ2_XS.level(bits & 511, at) * even_sign(bits >> 9, at)
}

pub fn iq2_s(block: Block, at: usize) -> f32 {
    let entry = block.field(66, 2, at / 8) << 8 | block.byte(2 + at / 8);
    scale(block, block.field(74, 4, at / 16), 0.25) * IQ2_S.level(entry, at) * sign(block.field(34, 1, at))
}

pub fn iq3_xxs(block: Block, at: usize) -> f32 {
    let level = IQ3_XXS.level(block.byte(2 + at / 4), at);
    with_signs_and_scale(block, block.word(66 + at / 32 * 4), at, 0.5, level)
}

pub fn iq3_s(block: Block, at: usize) -> f32 {
    let entry = block.field(66, 1, at / 4) << 8 | block.byte(2 + at / 4);
    scale(block, block.field(106, 4, at / 32), 2.0) * IQ3_S.level(entry, at) * sign(block.field(74, 1, at))
}

/// An entry of the one-bit codebook, moved an eighth up or down.
fn shifted(entry: u32, is_down: u32, at: usize) -> f32 {
    IQ1.level(entry, at) + 0.125 * sign(is_down)
}

pub fn iq1_s(block: Block, at: usize) -> f32 {
    let bits = block.short(34 + at / 32 * 2);
    let entry = (bits >> (at / 8 % 4 * 3) & 7) << 8 | block.byte(2 + at / 8);
    scale(block, bits >> 12 & 7, 2.0) * shifted(entry, bits >> 15, at)
}

/// The block's own scale is spread over the highest four bits of its four shorts of factors.
pub fn iq1_m(block: Block, at: usize) -> f32 {
    let factors = |index: usize| block.short(48 + 2 * index);
    let scale = f16::from_bits((0..4).map(|index| factors(index) >> 12 << (4 * index)).sum::<u32>() as u16);
    let factor = factors(at / 64) >> (at / 16 % 4 * 3) & 7;
    let bits = block.field(32, 4, at / 8);
    scale.to_f32() * (2 * factor + 1) as f32 * shifted((bits & 7) << 8 | block.byte(at / 8), bits >> 3, at)
}
