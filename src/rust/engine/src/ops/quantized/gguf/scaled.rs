//! The formats in which each element has a code of its own, which a scale multiplies.

use half::f16;

use super::fields::Block;

const IQ4_LEVELS: [i8; 16] = [-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113];
/// Twice the values of float4e2m1.
const FP4_DOUBLED: [i8; 16] = [0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12];

fn level(levels: &[i8; 16], code: u32) -> f32 {
    levels[code as usize].into()
}

pub fn q4_0(block: Block, at: usize) -> f32 {
    block.half(0) * (block.planes(2, 4, 16, at) as f32 - 8.0)
}

pub fn q4_1(block: Block, at: usize) -> f32 {
    block.half(0) * block.planes(4, 4, 16, at) as f32 + block.half(2)
}

/// The 32 highest bits come first.
fn five_bits(block: Block, start: usize, at: usize) -> f32 {
    (block.field(start, 1, at) << 4 | block.planes(start + 4, 4, 16, at)) as f32
}

pub fn q5_0(block: Block, at: usize) -> f32 {
    block.half(0) * (five_bits(block, 2, at) - 16.0)
}

pub fn q5_1(block: Block, at: usize) -> f32 {
    block.half(0) * five_bits(block, 4, at) + block.half(2)
}

pub fn q2_k(block: Block, at: usize) -> f32 {
    let factors = block.byte(at / 16);
    let scale = block.half(80) * (factors & 15) as f32;
    scale * block.planes(16, 2, 32, at) as f32 - block.half(82) * (factors >> 4) as f32
}

pub fn q3_k(block: Block, at: usize) -> f32 {
    let factor = block.planes(104, 2, 4, at / 16) << 4 | block.planes(96, 4, 8, at / 16);
    let code = block.planes(0, 1, 32, at) << 2 | block.planes(32, 2, 32, at);
    block.half(108) * (factor as f32 - 32.0) * (code as f32 - 4.0)
}

/// Twelve bytes hold a 6-bit factor of the scale, and one of the minimum, for each 32 elements.
fn with_scale_and_minimum(block: Block, at: usize, code: u32) -> f32 {
    let group = at / 32;
    let [scale, minimum] = [0, 1].map(|which| {
        let own = block.byte(4 + 4 * which + group % 4);
        let factor = if group < 4 { own & 63 } else { own >> 6 << 4 | block.field(8 + group, 4, which) };
        block.half(2 * which) * factor as f32
    });
    scale * code as f32 - minimum
}

pub fn q4_k(block: Block, at: usize) -> f32 {
    with_scale_and_minimum(block, at, block.planes(16, 4, 32, at))
}

pub fn q5_k(block: Block, at: usize) -> f32 {
    with_scale_and_minimum(block, at, block.planes(16, 1, 32, at) << 4 | block.planes(48, 4, 32, at))
}

pub fn q6_k(block: Block, at: usize) -> f32 {
    let code = block.planes(128, 2, 32, at) << 4 | block.planes(0, 4, 64, at);
    block.half(208) * block.signed(192 + at / 16) * (code as f32 - 32.0)
}

pub fn iq4_nl(block: Block, at: usize) -> f32 {
    block.half(0) * level(&IQ4_LEVELS, block.planes(2, 4, 16, at))
}

pub fn iq4_xs(block: Block, at: usize) -> f32 {
    let factor = block.field(2, 2, at / 32) << 4 | block.field(4, 4, at / 32);
    block.half(0) * (factor as f32 - 32.0) * level(&IQ4_LEVELS, block.planes(8, 4, 16, at))
}

/// A byte is a fraction in base 3. Runs of 32, 16 and 4 bytes hold five, five and four digits each.
pub fn tq1_0(block: Block, at: usize) -> f32 {
    let (start, run, index) = match at {
        ..160 => (0, 32, at),
        160..240 => (32, 16, at - 160),
        _ => (48, 4, at - 240),
    };
    let fraction = (block.byte(start + index % run) * 3u32.pow((index / run) as u32)) & 255;
    block.half(52) * ((fraction * 3 / 256) as f32 - 1.0)
}

pub fn mxfp4(block: Block, at: usize) -> f32 {
    libm::ldexpf(1.0, block.byte(0) as i32 - 128) * level(&FP4_DOUBLED, block.planes(1, 4, 16, at))
}

/// Each 16 elements have a float8e4m3fn scale with no sign, whose NaN counts as 0.
pub fn nvfp4(block: Block, at: usize) -> f32 {
    let bits = block.byte(at / 16);
    // Its fields are those of a float16 that is 256 times smaller.
    let scale = if bits == 127 { 0.0 } else { f16::from_bits((bits as u16 & 127) << 7).to_f32() * 256.0 };
    scale * 0.5 * level(&FP4_DOUBLED, block.planes(4, 4, 8, at))
}
