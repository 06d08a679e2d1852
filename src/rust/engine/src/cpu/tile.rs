//! The inner loop of every matrix product and convolution: a tile of sums that stays in registers.

use super::Simd;
use super::vector::{Routine, Vector, prefetch};

/// The most rows in a tile, and the pitch of the table of left rows.
pub const MAX_ROWS: usize = 8;

/// Rows of results, `stride` elements apart.
#[derive(Clone, Copy)]
pub struct Rows {
    pub start: *mut f32,
    pub stride: isize,
}

impl Rows {
    #[inline]
    pub fn prefetch(self, rows: usize, columns: usize) {
        for row in 0..if self.stride == 0 { 0 } else { rows as isize } {
            (0..columns)
                .step_by(16)
                .for_each(|at| prefetch(self.start.wrapping_offset(row * self.stride).wrapping_add(at)));
        }
    }
}

/// With `in_pairs`, each `f32` here stands for two int16 in an operand, and for an int32 in the sums.
pub struct Tile {
    pub in_pairs: bool,
    /// For each run, where it starts in each of `MAX_ROWS` left rows. A convolution has a run for each tap.
    pub left: *const [*const f32; MAX_ROWS],
    pub runs: usize,
    pub run_len: usize,
    pub left_step: isize,
    /// One panel, with a row for each element of each run.
    pub right: *const f32,
    /// Fetched a cache line for each row of the panel, so that the next panel is there in time.
    pub ahead: *const f32,
    /// Added to the sums, which are then held between `bounds`.
    pub addends: [Option<Rows>; 2],
    pub bounds: Option<(f32, f32)>,
    pub output: Rows,
    pub rows: usize,
    pub columns: usize,
}

/// The size of a whole tile.
#[derive(Clone, Copy)]
pub struct Shape {
    pub rows: usize,
    vectors: usize,
    simd: Simd,
}

impl Shape {
    /// The fastest for a right matrix of this size, counting the columns that padding wastes.
    pub fn choose(simd: Simd, depth: usize, columns: usize) -> Self {
        // Rows, vectors, and relative cost of a multiply-add. Narrow tiles load more for each one.
        let shapes: &[(usize, usize, usize)] = if simd.registers() >= 32 {
            &[(6, 4, 100), (8, 2, 108), (8, 1, 150)]
        } else {
            &[(6, 2, 100), (8, 1, 150)]
        };
        let cost = |&&(_, vectors, cost): &&(usize, usize, usize)| {
            let width = vectors * simd.lanes();
            let leaves_cache = depth * width * 4 > 640 << 10;
            columns.next_multiple_of(width) * (cost + if leaves_cache { 20 } else { 0 })
        };
        let (rows, vectors, _) = *shapes.iter().min_by_key(cost).unwrap_or(&shapes[0]);
        Self { rows, vectors, simd }
    }

    pub fn width(self) -> usize {
        self.vectors * self.simd.lanes()
    }

    /// # Safety
    /// The tile's pointers are valid for its sizes, which fit this shape. The table's spare rows repeat a valid one.
    #[inline]
    pub unsafe fn run(self, tile: &Tile) {
        macro_rules! sized {
            ($vectors:literal, $($rows:literal),*) => {
                match tile.rows {
                    $(..=$rows if tile.in_pairs => self.simd.run(Sized::<$rows, $vectors, true>(tile)),
                    ..=$rows => self.simd.run(Sized::<$rows, $vectors, false>(tile)),)*
                    _ => unreachable!("a tile has more rows than its shape"),
                }
            };
        }
        #[allow(clippy::match_overlapping_arm)]
        // SAFETY: passed on from the caller.
        unsafe {
            match self.vectors {
                4 => sized!(4, 1, 2, 4, 6),
                2 => sized!(2, 1, 4, 6, 8),
                _ => sized!(1, 1, 8),
            }
        }
    }
}

struct Sized<'a, const ROWS: usize, const VECTORS: usize, const PAIRS: bool>(&'a Tile);

impl<const ROWS: usize, const VECTORS: usize, const PAIRS: bool> Routine for Sized<'_, ROWS, VECTORS, PAIRS> {
    #[inline(always)]
    #[allow(clippy::needless_range_loop)]
    unsafe fn run<V: Vector>(self) {
        let tile = self.0;
        // SAFETY: all accesses are within the sizes that `Shape::run`'s caller vouched for.
        unsafe {
            let mut sums = [[V::splat(0.0); VECTORS]; ROWS];
            let (mut right, mut ahead) = (tile.right, tile.ahead);
            for run in 0..tile.runs {
                let (left, mut at) = (*tile.left.add(run), 0);
                for _ in 0..tile.run_len {
                    let mut weights = [V::splat(0.0); VECTORS];
                    for vector in 0..VECTORS {
                        weights[vector] = V::load(right.add(vector * V::LANES), V::LANES);
                    }
                    for row in 0..ROWS {
                        let value = V::splat(left[row].offset(at).read_unaligned());
                        for vector in 0..VECTORS {
                            let (sum, weight) = (sums[row][vector], weights[vector]);
                            sums[row][vector] = if PAIRS {
                                sum.add_pair_products(value, weight)
                            } else {
                                sum.add_product(value, weight)
                            };
                        }
                    }
                    prefetch(ahead);
                    (right, ahead, at) =
                        (right.add(VECTORS * V::LANES), ahead.wrapping_add(16), at + tile.left_step);
                }
            }

            if tile.rows == ROWS && tile.columns == VECTORS * V::LANES {
                for addend in tile.addends.iter().flatten() {
                    for row in 0..ROWS {
                        for vector in 0..VECTORS {
                            let at = addend.start.offset(row as isize * addend.stride).add(vector * V::LANES);
                            sums[row][vector] = sums[row][vector].add(V::load(at, V::LANES));
                        }
                    }
                }
                for row in 0..ROWS {
                    for vector in 0..VECTORS {
                        let at = tile
                            .output
                            .start
                            .offset(row as isize * tile.output.stride)
                            .add(vector * V::LANES);
                        bounded(sums[row][vector], tile.bounds).store(at, V::LANES);
                    }
                }
            } else {
                // Indexing a copy leaves the sums themselves in registers.
                store_edge(tile, std::hint::black_box(sums).as_flattened(), VECTORS);
            }
        }
    }
}

#[inline(always)]
unsafe fn bounded<V: Vector>(sum: V, bounds: Option<(f32, f32)>) -> V {
    match bounds {
        // SAFETY: the caller runs with `V`'s instructions.
        Some((low, high)) => unsafe { sum.at_least(V::splat(low)).at_most(V::splat(high)) },
        None => sum,
    }
}

/// Finishes a tile that hangs over the last row or column.
#[inline(always)]
unsafe fn store_edge<V: Vector>(tile: &Tile, sums: &[V], vectors: usize) {
    for row in 0..tile.rows {
        for column in (0..tile.columns).step_by(V::LANES) {
            let len = V::LANES.min(tile.columns - column);
            let mut sum = sums[row * vectors + column / V::LANES];
            // SAFETY: `row` and `column + len` are within the tile.
            unsafe {
                for addend in tile.addends.iter().flatten() {
                    sum =
                        sum.add(V::load(addend.start.offset(row as isize * addend.stride).add(column), len));
                }
                bounded(sum, tile.bounds)
                    .store(tile.output.start.offset(row as isize * tile.output.stride).add(column), len);
            }
        }
    }
}
