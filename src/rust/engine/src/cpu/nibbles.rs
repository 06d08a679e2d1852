//! Products with 4-bit weights, which stay an eighth of their size until they are in a register or the cache.

use std::sync::Arc;

use super::epilogue::{Epilogue, Region, with_results};
use super::kernel::{Context, Kernel, Resources};
use super::packed::Weights;
use super::tile::{Arithmetic, Rows, Shape, Tile};
use super::vector::{Routine, Vector, prefetch};
use crate::Result;
use crate::plan::Product;
use crate::program::Step;
use crate::tensor::{Block, Nibbles};

/// Vectors in a row of a panel.
const VECTORS: usize = 2;
/// Up to this many rows each decode the weights for themselves. More share a decoded panel, a band at a time.
const FEW_ROWS: usize = 3;
const BAND: usize = 192;

pub struct NibbleProduct {
    product: Product,
    /// For each block of each panel: a row of scales, a row of what code 0 stands for, and rows of eight codes a word.
    weights: Arc<Weights>,
    block: usize,
    shape: Shape,
    epilogue: Epilogue,
}

fn nibbles_of(step: &Step) -> Option<&Nibbles> {
    step.inputs[1].constant()?.nibbles()
}

pub fn suits(step: &Step, product: &Product) -> bool {
    nibbles_of(step).and_then(|nibbles| product.right.first_column(nibbles)).is_some()
        && product.left_rows.rank() <= 1
}

impl NibbleProduct {
    pub fn new(step: &Step, product: Product, resources: &mut Resources) -> Result<Self> {
        let Resources { weights, pool, simd } = resources;
        let (tensor, nibbles) = step.inputs[1].constant().zip(nibbles_of(step)).expect("the step suits");
        let (first, width) = (product.right.first_column(nibbles).unwrap_or(0), VECTORS * simd.lanes());
        let (blocks, words) = (nibbles.blocks(), nibbles.block / 8);
        let weights = weights.get(tensor, Some((&product.right, 0)), || {
            let (len, columns) = (blocks * (2 + words) * width, product.columns);
            let mut block = Block::lasting(4 * len * columns.div_ceil(width))?;
            let codes: &[[u8; 4]] = bytemuck::cast_slice(&nibbles.bytes);
            pool.for_chunks(bytemuck::cast_slice_mut::<u8, u32>(&mut block), len, |panel, packed| {
                for column in panel * width..columns.min((panel + 1) * width) {
                    for (at, rows) in
                        ((first + column) * blocks..).zip(packed.chunks_mut((2 + words) * width))
                    {
                        let numbers =
                            [nibbles.scales[at], -nibbles.zeros[at] * nibbles.scales[at]].map(f32::to_bits);
                        let own = numbers
                            .into_iter()
                            .chain(codes[at * words..].iter().map(|&word| u32::from_le_bytes(word)));
                        rows[column % width..]
                            .iter_mut()
                            .step_by(width)
                            .zip(own)
                            .for_each(|(to, word)| *to = word);
                    }
                }
            });
            Ok(Arc::new(Weights { block, arithmetic: Arithmetic::Floats, uneven: Vec::new() }))
        })?;
        let (shape, epilogue) = (Shape::choose(*simd, width), Epilogue::new(step, *simd));
        Ok(Self { product, weights, block: nibbles.block, shape, epilogue })
    }
}

impl Kernel for NibbleProduct {
    fn held_view(&self) -> Option<usize> {
        Some(1)
    }

    fn run(&self, context: &Context) -> Result<()> {
        let Product { rows, columns, depth, left_step, ref left_rows, .. } = self.product;
        let (all, width): (&[f32], _) = (bytemuck::cast_slice(&self.weights.block), self.shape.width());
        let (panels, simd, block) = (columns.div_ceil(width), self.epilogue.simd, self.block);
        context.pool.run(rows.div_ceil(BAND) * panels, &|task| {
            let (row, panel) = (task / panels * BAND, task % panels);
            let region = Region {
                row,
                rows: BAND.min(rows - row),
                column: panel * width,
                columns: width.min(columns - panel * width),
            };
            let left = |i: usize| context.pointer::<f32>(0).wrapping_offset(left_rows.offset_of(row + i));
            let (codes, decoded_len) = (
                all[panel * (all.len() / panels)..].as_ptr(),
                if region.rows > FEW_ROWS { depth * width } else { 0 },
            );
            with_results(decoded_len + region.len() + width, |room: &mut [f32]| {
                let (decoded, results) = room.split_at_mut(decoded_len);
                let decode = |left, to| Decode { codes, depth, block, left, left_step, to };
                // SAFETY: the left view has the region's rows, and the room has what is written to it.
                unsafe {
                    if decoded.is_empty() {
                        (0..region.rows).for_each(|i| {
                            simd.run(Doing::<true>(decode(
                                left(i),
                                results[i * region.columns..].as_mut_ptr(),
                            )))
                        });
                    } else {
                        simd.run(Doing::<false>(decode(left(0), decoded.as_mut_ptr())));
                        let (right, output) = (
                            Rows::new(decoded.as_ptr(), width),
                            Rows::new(results.as_mut_ptr(), region.columns),
                        );
                        let tile = Tile {
                            left_step,
                            ..Tile::new(right, depth, output, [region.rows, region.columns])
                        };
                        self.shape.run_even(left(0), 4 * left_rows.strides[0], &tile);
                    }
                }
                self.epilogue.finish(context, region, results);
            });
        });
        Ok(())
    }
}

#[derive(Clone, Copy)]
struct Decode {
    codes: *const f32,
    depth: usize,
    block: usize,
    left: *const f32,
    left_step: isize,
    to: *mut f32,
}

/// Writes one left row times a panel, or else the panel in floats.
struct Doing<const MULTIPLIES: bool>(Decode);

#[allow(clippy::needless_range_loop, unsafe_op_in_unsafe_fn)]
impl<const MULTIPLIES: bool> Doing<MULTIPLIES> {
    /// The first `count` codes of a row of words, which are those of the depth from `first`.
    #[inline(always)]
    unsafe fn word<V: Vector>(
        &self,
        numbers: *const f32,
        words: *const f32,
        first: usize,
        count: usize,
        sums: &mut [[V; VECTORS]; 4],
    ) {
        prefetch(words.wrapping_add(512));
        prefetch(words.wrapping_add(528));
        for vector in 0..VECTORS {
            let at = vector * V::LANES;
            let (scale, least) =
                (V::load(numbers.add(at), V::LANES), V::load(numbers.add(VECTORS * V::LANES + at), V::LANES));
            let word = V::load(words.add(at), V::LANES);
            for code in 0..8 {
                let weight = least.add_product(word.nibbles(4 * code as u32), scale);
                if code < count && MULTIPLIES {
                    let x = V::splat(*self.0.left.offset((first + code) as isize * self.0.left_step));
                    sums[code % 4][vector] = sums[code % 4][vector].add_product(x, weight);
                } else if code < count {
                    weight.store(self.0.to.add((first + code) * VECTORS * V::LANES + at), V::LANES);
                }
            }
        }
    }
}

#[allow(clippy::needless_range_loop)]
impl<const MULTIPLIES: bool> Routine for Doing<MULTIPLIES> {
    #[inline(always)]
    unsafe fn run<V: Vector>(self) {
        let (Decode { mut codes, depth, block, to, .. }, width) = (self.0, VECTORS * V::LANES);
        // SAFETY: the panel has whole blocks, the left row has the depth, and `to` has whole rows.
        unsafe {
            let mut sums = [[V::splat(0.0); VECTORS]; 4];
            for start in (0..depth).step_by(block) {
                let numbers = codes;
                codes = codes.add(2 * width);
                for first in (start..depth.min(start + block)).step_by(8) {
                    match depth - first {
                        8.. => self.word(numbers, codes, first, 8, &mut sums),
                        count => self.word(numbers, codes, first, count, &mut sums),
                    }
                    codes = codes.add(width);
                }
            }
            for vector in 0..if MULTIPLIES { VECTORS } else { 0 } {
                let sum = sums[0][vector].add(sums[1][vector]).add(sums[2][vector].add(sums[3][vector]));
                sum.store(to.add(vector * V::LANES), V::LANES);
            }
        }
    }
}
