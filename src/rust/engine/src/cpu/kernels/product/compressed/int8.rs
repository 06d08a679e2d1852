//! Codes times rows that are rounded to int8, with a scale for each 32 numbers. Each row is rounded by itself.

use super::panels::{Blocks, Compressed, Format};
use super::unpack::{Line, fetch_ahead, load_line, vectors, width};
use super::{Part, Streamed, TILE_ROWS};
use crate::Result;
use crate::cpu::kernel::{Context, Kernel};
use crate::cpu::simd::{Routine, Simd, Vector};
use crate::plan::Product;
use crate::program::Step;
use crate::tensor::FloatFormat;

const GROUP: usize = 32;
/// Rows in a task. Rounded, they stay in the second-level cache.
const BAND: usize = 64;

/// What meets four rows of a panel.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
struct Group {
    /// Byte `m` of word `w` is number `8 * m + w`.
    words: [u32; 8],
    /// What the integer sums start from, which takes the middle code away from each code.
    start: u32,
    scale: f32,
    /// Of the numbers, which the offsets multiply.
    total: f32,
}

pub struct Int8Product(pub(super) Streamed);

pub fn suits(step: &Step, product: &Product, right: &Compressed, simd: Simd) -> bool {
    step.inputs[1].constant().and_then(|weights| weights.quantized()).is_some_and(|matrix| matrix.allows_int8)
        && matches!(right.format, Format::Codes(blocks) if blocks.group() == GROUP)
        && product.left_step == 1
        && simd.multiplies_bytes()
}

impl Int8Product {
    fn blocks(&self) -> Blocks {
        let Format::Codes(blocks) = self.0.right.format else { unreachable!("the weights suit") };
        blocks
    }

    fn groups_a_row(&self) -> usize {
        let blocks = self.blocks();
        self.0.product.depth.next_multiple_of(blocks.len) / GROUP * blocks.planes
    }
}

impl Kernel for Int8Product {
    fn held_view(&self) -> Option<usize> {
        Some(1)
    }

    fn scratch_bytes(&self) -> usize {
        self.0.product.rows * self.groups_a_row() * size_of::<Group>()
    }

    fn run(&self, context: &Context) -> Result<()> {
        let Streamed { product, epilogue, .. } = &self.0;
        let simd = epilogue.simd;
        let blocks = self.blocks();
        let pitch = self.groups_a_row();
        // SAFETY: the kernel asked for this scratch space, and any bits are a valid group.
        let rounded =
            unsafe { std::slice::from_raw_parts_mut(context.scratch::<Group>(), product.rows * pitch) };
        // SAFETY: the left view has the row, whose numbers are adjacent, and the routine checks its accesses.
        let round = |row, to: &mut [Group]| unsafe {
            let from = std::slice::from_raw_parts(self.0.left_row(context, row), product.depth);
            simd.run(Round { from, to, planes: blocks.planes, has_dots: simd.has_dots() })
        };
        context.pool.for_chunks_of(rounded, pitch, 512, round);

        let rounded = &*rounded;
        self.0.run(context, BAND, |part| {
            let row =
                |index: usize| rounded[(part.rows.start + index).min(part.rows.end - 1) * pitch..].as_ptr();
            let work = Work { left: std::array::from_fn(row), groups: pitch, blocks, part: &part };
            // SAFETY: each left row has a group for each four rows of the panel, and the results have the part.
            unsafe {
                match part.rows.len() {
                    1 => multiply::<1>(simd, work),
                    2 => multiply::<2>(simd, work),
                    _ => multiply::<TILE_ROWS>(simd, work),
                }
            }
        });
        Ok(())
    }
}

/// Rounds one row.
struct Round<'a> {
    from: &'a [f32],
    to: &'a mut [Group],
    planes: usize,
    has_dots: bool,
}

impl Routine for Round<'_> {
    #[inline(always)]
    unsafe fn run<V: Vector>(self) {
        let (whole, rest) = self.from.as_chunks::<GROUP>();
        for (index, to) in self.to.chunks_exact_mut(self.planes).enumerate() {
            let mut padded = [0.0; GROUP];
            if index == whole.len() {
                padded[..rest.len()].copy_from_slice(rest);
            }
            to[0] = round(whole.get(index).unwrap_or(&padded), self.has_dots);
            if let [high, low] = to {
                *low = Group { start: 0, total: 0.0, ..*high };
                high.scale *= 16.0;
            }
        }
    }
}

#[inline(always)]
#[allow(clippy::needless_range_loop)]
fn round(numbers: &[f32; GROUP], has_dots: bool) -> Group {
    // A sum with this has the nearest integer in its last bits.
    const SHIFT: f32 = 12_582_912.0;
    // The bits of magnitudes have the order of their values, with NaN last.
    let mut peak = 0;
    for number in numbers {
        peak = peak.max(number.abs().to_bits());
    }
    let peak = f32::from_bits(peak);
    let factor = if peak > 1e-30 { 127.0 / peak } else { 0.0 };
    let mut codes = [0i32; GROUP];
    for index in 0..GROUP {
        codes[index] = ((numbers[index] * factor + SHIFT).to_bits() as i32) << 24 >> 24;
    }
    let mut words = [0; 8];
    for word in 0..8 {
        for byte in 0..4 {
            words[word] |= (codes[8 * byte + word] as u32 & 255) << (8 * byte);
        }
    }
    let first: i32 = codes[..16].iter().sum();
    let second: i32 = codes[16..].iter().sum();
    // Without dot products, each half of the group is summed in an int16 of its own.
    let start = if has_dots { -8 * (first + second) } else { (-8 * first) & 0xffff | (-8 * second) << 16 };
    let scale = peak / 127.0;
    Group { words, start: start as u32, scale, total: (first + second) as f32 * scale }
}

#[derive(Clone, Copy)]
struct Work<'a> {
    /// Spare rows repeat the last.
    left: [*const Group; TILE_ROWS],
    groups: usize,
    blocks: Blocks,
    part: &'a Part,
}

/// # Safety
/// As for the routine's `run`.
#[inline]
unsafe fn multiply<const ROWS: usize>(simd: Simd, work: Work) {
    // SAFETY: passed on from the caller.
    unsafe {
        if simd.has_dots() {
            simd.run_with_dots(Dot::<ROWS, true>(work))
        } else {
            simd.run(Dot::<ROWS, false>(work))
        }
    }
}

struct Dot<'a, const ROWS: usize, const DOTS: bool>(Work<'a>);

#[allow(clippy::needless_range_loop, unsafe_op_in_unsafe_fn)]
impl<const ROWS: usize, const DOTS: bool> Routine for Dot<'_, ROWS, DOTS> {
    #[inline(always)]
    unsafe fn run<V: Vector>(self) {
        let Work { left, groups, blocks, part } = self.0;
        let groups_a_block = blocks.len / GROUP * blocks.planes;
        // If it knows this number, the compiler unrolls the loop and spills the sums of a whole tile.
        let rows_a_group = if ROWS == TILE_ROWS { std::hint::black_box(4) } else { 4 };
        let mut sums = [[V::splat(0.0); 4]; ROWS];
        let mut next = part.panel;
        for first in (0..groups).step_by(groups_a_block) {
            let head = next;
            next = next.add(blocks.head_bytes() * width::<V>());
            for group in first..first + groups_a_block {
                fetch_ahead(next, 20 * width::<V>());
                let products = Self::products::<V>(&left, group, next, rows_a_group);
                next = next.add(16 * width::<V>());
                let scales = load_line::<V>(head, blocks.scales);
                for row in 0..ROWS {
                    let scale = V::splat((*left[row].add(group)).scale);
                    for vector in 0..vectors::<V>() {
                        let product = products[row][vector].sums_as_floats::<DOTS>();
                        sums[row][vector] = sums[row][vector].add_product(product.mul(scales[vector]), scale);
                    }
                }
                if blocks.has_offsets {
                    let offsets =
                        load_line::<V>(head.add(blocks.scales.bytes() * width::<V>()), FloatFormat::F32);
                    for row in 0..ROWS {
                        let total = V::splat((*left[row].add(group)).total);
                        for vector in 0..vectors::<V>() {
                            sums[row][vector] = sums[row][vector].add_product(offsets[vector], total);
                        }
                    }
                }
            }
        }
        for row in 0..ROWS {
            part.store(row, sums[row]);
        }
    }
}

#[allow(clippy::needless_range_loop, unsafe_op_in_unsafe_fn)]
impl<const ROWS: usize, const DOTS: bool> Dot<'_, ROWS, DOTS> {
    /// One group of each left row times four rows of the panel, in integers.
    #[inline(always)]
    unsafe fn products<V: Vector>(
        left: &[*const Group; TILE_ROWS],
        group: usize,
        codes: *const u8,
        rows: usize,
    ) -> [Line<V>; ROWS] {
        let mut sums = [[V::splat(0.0); 4]; ROWS];
        for row in 0..ROWS {
            sums[row] = [V::splat(f32::from_bits((*left[row].add(group)).start)); 4];
        }
        if V::MULTIPLIES_BY_LANE && DOTS {
            return Self::add_by_lane(sums, left, group, codes);
        }
        for index in 0..rows {
            let bytes = load_line::<V>(codes.add(index * 4 * width::<V>()), FloatFormat::F32);
            for half in 0..2 {
                let mut weights = bytes;
                for vector in 0..vectors::<V>() {
                    weights[vector] = bytes[vector].int4_of_bytes(half == 1);
                }
                for row in 0..ROWS {
                    let numbers = V::splat(*left[row].add(group).cast::<f32>().add(2 * index + half));
                    for vector in 0..vectors::<V>() {
                        sums[row][vector] =
                            sums[row][vector].add_code_products::<DOTS>(weights[vector], numbers);
                    }
                }
            }
        }
        sums
    }

    /// The same, where one load brings four words of a left row.
    #[inline(always)]
    unsafe fn add_by_lane<V: Vector>(
        mut sums: [Line<V>; ROWS],
        left: &[*const Group; TILE_ROWS],
        group: usize,
        codes: *const u8,
    ) -> [Line<V>; ROWS] {
        for first in (0..8).step_by(4) {
            let mut words = [V::splat(0.0); ROWS];
            for row in 0..ROWS {
                words[row] = V::load(left[row].add(group).cast::<f32>().add(first), 4);
            }
            let early = load_line::<V>(codes.add(first * 2 * width::<V>()), FloatFormat::F32);
            let late = load_line::<V>(codes.add((first + 2) * 2 * width::<V>()), FloatFormat::F32);
            Self::add_lane::<V, 0>(&mut sums, &words, early);
            Self::add_lane::<V, 1>(&mut sums, &words, early);
            Self::add_lane::<V, 2>(&mut sums, &words, late);
            Self::add_lane::<V, 3>(&mut sums, &words, late);
        }
        sums
    }

    /// An even lane meets the low halves of the `bytes`, and an odd one the high.
    #[inline(always)]
    unsafe fn add_lane<V: Vector, const LANE: usize>(
        sums: &mut [Line<V>; ROWS],
        words: &[V; ROWS],
        bytes: Line<V>,
    ) {
        for vector in 0..vectors::<V>() {
            let weights = bytes[vector].int4_of_bytes(LANE % 2 == 1);
            for row in 0..ROWS {
                sums[row][vector] = sums[row][vector].add_quad_products_by_lane::<LANE>(words[row], weights);
            }
        }
    }
}
