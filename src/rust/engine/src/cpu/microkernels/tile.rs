//! The inner loop of every matrix product and convolution: a tile of sums that stays in registers.

use std::ops::Range;

use crate::cpu::epilogue::head::{Finish, TilePlace};
use crate::cpu::simd::strided::Rows;
use crate::cpu::simd::{Routine, Simd, Vector, opaque, prefetch, prefetch_near, prefetch_to_write};

/// The most rows in a tile, and the pitch of the table of left rows.
pub const MAX_ROWS: usize = 8;
/// With a row or two, weights are used as fast as memory gives them, and are asked for this many words ahead.
/// Each is the best for the processor that it was timed on: Skylake with AVX-512, and Zen 3.
const fn streaming_distance(lanes: usize) -> usize {
    if lanes == 16 { 1024 } else { 128 }
}

/// Otherwise they are in the second-level cache, and are asked for this many rows of the panel ahead.
const CACHED_DISTANCE: usize = 8;

/// What a 32-bit word of an operand holds. The sums of integers are int32.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arithmetic {
    Floats,
    /// Two int16.
    Pairs,
}

impl Arithmetic {
    /// In bytes.
    pub fn element_size(self) -> usize {
        match self {
            Self::Floats => size_of::<f32>(),
            Self::Pairs => size_of::<i16>(),
        }
    }
}

/// Where a run of the depth starts in each left row. Spare rows repeat a valid one.
pub type Run = [*const f32; MAX_ROWS];
/// A run that is padding in all rows, and is left out.
pub const NO_RUN: Run = [std::ptr::null(); MAX_ROWS];

/// Some left rows times one panel. Each `f32` here stands for a word of the arithmetic.
#[derive(Clone, Copy)]
pub struct Tile<'a> {
    pub arithmetic: Arithmetic,
    pub run_len: usize,
    /// Words between neighbours in a run.
    pub left_step: isize,
    /// It has a row for each word of each run, of whole vectors.
    pub right: Rows,
    /// Words at the start of each run that an earlier tile has done.
    pub skipped: usize,
    /// A row of it is fetched for each row of the panel that a tile uses, so that the next weights come in time.
    pub ahead: Rows,
    /// Whether no other rows use the panel, which then comes straight from memory.
    pub is_streamed: bool,
    /// What the sums start from.
    pub carried: Option<Rows>,
    pub finish: Finish<'a>,
    pub output: Rows,
    pub rows: usize,
    pub columns: usize,
}

impl Tile<'_> {
    /// A plain product of floats.
    pub fn new(right: Rows, depth: usize, output: Rows, [rows, columns]: [usize; 2]) -> Self {
        Self {
            arithmetic: Arithmetic::Floats,
            run_len: depth,
            left_step: 1,
            right,
            skipped: 0,
            ahead: Rows { stride: 0, ..right },
            is_streamed: rows <= 2,
            carried: None,
            finish: Finish::NOTHING,
            output,
            rows,
            columns,
        }
    }

    /// `rows` of its rows, from `first`, before which `used` rows of the panel have been used.
    #[inline]
    pub fn part(&self, first: usize, rows: usize, used: usize) -> Self {
        Self {
            carried: self.carried.map(|carried| carried.below(first)),
            finish: self.finish.below(first),
            output: self.output.below(first),
            ahead: self.ahead.below(used),
            rows,
            ..*self
        }
    }

    /// Spreads the fetching of as many words from `next` as it uses of its panel over its own time.
    #[inline]
    pub fn fetching(self, next: *const f32, shape: Shape) -> Self {
        // The processor fetches cache lines in pairs.
        let step = (self.right.stride as usize * shape.rows).div_ceil(self.rows).min(32);
        if self.is_streamed { self } else { Self { ahead: Rows::new(next, step), ..self } }
    }
}

/// The size of a whole tile.
#[derive(Clone, Copy)]
pub struct Shape {
    pub rows: usize,
    vectors: usize,
    simd: Simd,
}

impl Shape {
    /// The fastest for a right matrix of this size. Its last panel takes a narrower one.
    pub fn choose(simd: Simd, columns: usize) -> Self {
        // The relative cost of a row of a tile, by its vectors. Narrow tiles load more for each multiply-add.
        const COSTS: [usize; 5] = [0, 160, 235, 303, 400];
        let all = columns.div_ceil(simd.lanes());
        let widest = if simd.registers() >= 32 { 4 } else { 2 };
        let cost = |&vectors: &usize| all / vectors * COSTS[vectors] + COSTS[all % vectors];
        Self::of((1..=widest.min(all)).rev().min_by_key(cost).unwrap_or(1), simd)
    }

    fn of(vectors: usize, simd: Simd) -> Self {
        // Beside its sums, a row needs a register of its own where products are by lane.
        let a_row = vectors + usize::from(simd.multiplies_by_lane());
        Self { rows: if 8 * a_row + 4 <= simd.registers() { 8 } else { 6 }, vectors, simd }
    }

    /// For a panel that has only so many columns.
    #[inline]
    pub fn narrowed(self, columns: usize) -> Self {
        if columns == self.width() { self } else { Self::of(columns.div_ceil(self.simd.lanes()), self.simd) }
    }

    /// A deeper panel is used a stretch at a time, while the next stretch is fetched.
    pub fn deepest(self) -> usize {
        if self.simd.lanes() < 16 { 1024 } else { 512 }
    }

    pub fn width(self) -> usize {
        self.vectors * self.simd.lanes()
    }

    /// Of `rows` that are left, those to take next: whole tiles, or else a tile. A tile of a row or two waits for each
    /// multiply-add, so the last two share their rows.
    #[inline]
    pub fn next_rows(self, rows: usize) -> usize {
        let whole = rows / self.rows * self.rows;
        match rows - whole {
            _ if whole == 0 => rows,
            0 | 4.. => whole,
            _ if whole > self.rows => whole - self.rows,
            rest => (self.rows + rest).max(8) - 4,
        }
    }

    /// One of the `bands` that `rows` are cut into. Long ones are as equal as can be, and short ones are whole tiles.
    pub fn band(self, rows: usize, band: usize, bands: usize) -> Range<usize> {
        let is_long = rows >= 3 * self.rows * bands || rows.div_ceil(self.rows) < bands;
        let unit = if is_long { 1 } else { self.rows };
        let start = |band: usize| rows.min(band * rows.div_ceil(unit) / bands * unit);
        start(band)..start(band + 1)
    }

    /// For any number of left rows that are one run each, `pitch` bytes apart.
    ///
    /// # Safety
    /// As for [`Self::run`].
    #[inline]
    pub unsafe fn run_even(self, left: *const f32, pitch: isize, tile: &Tile) {
        let shape = self.narrowed(tile.columns);
        let mut first = 0;
        while first < tile.rows {
            let rows = shape.next_rows(tile.rows - first);
            let run = std::array::from_fn(|i| {
                left.wrapping_byte_offset((first + i.min(rows - 1)) as isize * pitch)
            });
            // SAFETY: passed on from the caller.
            unsafe { shape.run(&[run], pitch, &tile.part(first, rows, first / shape.rows * tile.run_len)) };
            first += rows;
        }
    }

    /// # Safety
    /// The pointers are valid for the tile's sizes, and the shape is narrowed to its columns. The tile has no more
    /// rows than the shape, or else a multiple of them, which are all `pitch` bytes apart.
    #[inline]
    pub unsafe fn run(self, runs: &[Run], pitch: isize, tile: &Tile) {
        macro_rules! sized {
            ($vectors:literal, $($rows:literal),*) => {
                match tile.rows.min(self.rows) {
                    $(..=$rows => run_sized::<$rows, $vectors>(self.simd, Work { runs, pitch, tile }),)*
                    _ => unreachable!("a tile has more rows than its shape"),
                }
            };
        }
        #[allow(clippy::match_overlapping_arm)]
        // SAFETY: passed on from the caller.
        unsafe {
            match self.vectors {
                4 => sized!(4, 1, 2, 4, 5, 6),
                3 => sized!(3, 1, 4, 6, 8),
                2 => sized!(2, 1, 4, 5, 6, 8),
                _ => sized!(1, 1, 8),
            }
        }
    }
}

#[derive(Clone, Copy)]
struct Work<'a> {
    runs: &'a [Run],
    pitch: isize,
    tile: &'a Tile<'a>,
}

#[inline]
unsafe fn run_sized<const ROWS: usize, const VECTORS: usize>(simd: Simd, work: Work) {
    // SAFETY: passed on from the caller.
    unsafe {
        match (work.tile.arithmetic, simd.has_dots()) {
            (Arithmetic::Floats, _) => simd.run(Multiply::<ROWS, VECTORS, false, false>(work)),
            (Arithmetic::Pairs, false) => simd.run(Multiply::<ROWS, VECTORS, true, false>(work)),
            (Arithmetic::Pairs, true) => simd.run_with_dots(Multiply::<ROWS, VECTORS, true, true>(work)),
        }
    }
}

/// The loops for one size of tile. They take floats, or else `PAIRS` of int16, for which there may be `DOTS`.
struct Multiply<'a, const ROWS: usize, const VECTORS: usize, const PAIRS: bool, const DOTS: bool>(Work<'a>);

#[allow(clippy::needless_range_loop)]
impl<const ROWS: usize, const VECTORS: usize, const PAIRS: bool, const DOTS: bool> Routine
    for Multiply<'_, ROWS, VECTORS, PAIRS, DOTS>
{
    #[inline(always)]
    unsafe fn run<V: Vector>(self) {
        // This leaves out the code of shapes that are never chosen.
        if const { ROWS * (VECTORS + V::MULTIPLIES_BY_LANE as usize) >= V::REGISTERS || 8 * VECTORS > V::REGISTERS }
        {
            unreachable!("the instruction set has no such tile");
        }
        let Work { runs, pitch, tile } = self.0;
        let mut ahead = tile.ahead;
        let mut first = 0;
        // SAFETY: all accesses are within the sizes that `Shape::run`'s caller vouched for.
        unsafe {
            while first < tile.rows {
                // A residual and the output are needed only after the sums, which hide their loads.
                if let Some(residual) = tile.finish.residual {
                    Self::ask_for::<V, false>(residual.below(first));
                }
                Self::ask_for::<V, true>(tile.finish.destination.unwrap_or(tile.output).below(first));
                let mut sums = match tile.carried {
                    Some(carried) => Self::place::<V>(tile, first).load(carried),
                    None => [[V::splat(0.0); VECTORS]; ROWS],
                };
                let mut left = [std::ptr::null(); ROWS];
                let mut right = tile.right;
                for run in runs {
                    if run[0].is_null() {
                        right = right.below(tile.run_len);
                        ahead = ahead.below(tile.run_len);
                        continue;
                    }
                    for row in 0..ROWS {
                        left[row] = run[row].wrapping_byte_offset(first as isize * pitch);
                    }
                    Self::add_run(&mut sums, &left, &mut right, &mut ahead, tile);
                }
                let place = Self::place::<V>(tile, opaque(first));
                if PAIRS {
                    place.store(&sums, tile.output)
                } else {
                    tile.finish.store(sums, place, tile.output)
                }
                first += ROWS;
            }
        }
    }
}

#[allow(clippy::needless_range_loop, unsafe_op_in_unsafe_fn)]
impl<const ROWS: usize, const VECTORS: usize, const PAIRS: bool, const DOTS: bool>
    Multiply<'_, ROWS, VECTORS, PAIRS, DOTS>
{
    #[inline(always)]
    fn place<V: Vector>(tile: &Tile, first: usize) -> TilePlace {
        let last_len = tile.columns - (VECTORS - 1) * V::LANES;
        TilePlace { row: first, rows: ROWS.min(tile.rows - first), spacing: 1, column: 0, last_len }
    }

    #[inline(always)]
    fn ask_for<V: Vector, const WRITES: bool>(mut rows: Rows) {
        for _ in 0..ROWS {
            for line in 0..(VECTORS * V::LANES).div_ceil(16) {
                let address = rows.at(0, 16 * line);
                if WRITES { prefetch_to_write(address) } else { prefetch(address) }
            }
            rows.start = rows.at(1, 0).map_addr(opaque);
        }
    }

    #[inline(always)]
    unsafe fn add_run<V: Vector>(
        sums: &mut [[V; VECTORS]; ROWS],
        left: &[*const f32; ROWS],
        right: &mut Rows,
        ahead: &mut Rows,
        tile: &Tile,
    ) {
        let by_lane = V::MULTIPLIES_BY_LANE && !PAIRS && tile.left_step == 1;
        let fours = if by_lane { tile.run_len / 4 } else { 0 };
        let mut at = tile.skipped as isize * tile.left_step;
        for _ in 0..fours {
            Self::multiply_by_lane(sums, left, at, *right);
            for _ in 0..4 {
                Self::move_on::<V>(right, ahead, tile);
            }
            at += 4;
        }
        for _ in 4 * fours..tile.run_len {
            Self::multiply(sums, left, at, right.start);
            Self::move_on::<V>(right, ahead, tile);
            // The compiler would else move a pointer on for each left row.
            at = opaque((at + tile.left_step) as usize) as isize;
        }
    }

    /// To the next row of the panel, asking for later ones on the way.
    #[inline(always)]
    fn move_on<V: Vector>(right: &mut Rows, ahead: &mut Rows, tile: &Tile) {
        for line in 0..(VECTORS * V::LANES).div_ceil(16) {
            match ROWS <= 2 && tile.is_streamed {
                true => prefetch(right.at(0, streaming_distance(V::LANES) + 16 * line)),
                false => prefetch_near(right.at(0, CACHED_DISTANCE * VECTORS * V::LANES + 16 * line)),
            }
        }
        prefetch(ahead.start);
        *right = right.below(1);
        *ahead = ahead.below(1);
    }

    /// Adds word `at` of each left row times one row of the panel.
    #[inline(always)]
    unsafe fn multiply<V: Vector>(
        sums: &mut [[V; VECTORS]; ROWS],
        left: &[*const f32; ROWS],
        at: isize,
        right: *const f32,
    ) {
        let mut weights = [V::splat(0.0); VECTORS];
        for vector in 0..VECTORS {
            weights[vector] = V::load(right.add(vector * V::LANES), V::LANES);
        }
        for row in 0..ROWS {
            let value = V::splat(left[row].offset(at).read_unaligned());
            for vector in 0..VECTORS {
                let sum = sums[row][vector];
                let weight = weights[vector];
                sums[row][vector] = match PAIRS {
                    true => sum.add_pair_products::<DOTS>(value, weight),
                    false => sum.add_product(value, weight),
                };
            }
        }
    }

    /// Adds four words of each left row, which one load brings, times four rows of the panel.
    #[inline(always)]
    unsafe fn multiply_by_lane<V: Vector>(
        sums: &mut [[V; VECTORS]; ROWS],
        left: &[*const f32; ROWS],
        at: isize,
        right: Rows,
    ) {
        let mut words = [V::splat(0.0); ROWS];
        for row in 0..ROWS {
            words[row] = V::load(left[row].offset(at), 4);
        }
        Self::add_lane::<V, 0>(sums, &words, right);
        Self::add_lane::<V, 1>(sums, &words, right);
        Self::add_lane::<V, 2>(sums, &words, right);
        Self::add_lane::<V, 3>(sums, &words, right);
    }

    #[inline(always)]
    unsafe fn add_lane<V: Vector, const LANE: usize>(
        sums: &mut [[V; VECTORS]; ROWS],
        words: &[V; ROWS],
        right: Rows,
    ) {
        for vector in 0..VECTORS {
            let weights = V::load(right.at(LANE, vector * V::LANES), V::LANES);
            for row in 0..ROWS {
                sums[row][vector] = sums[row][vector].add_product_by_lane::<LANE>(words[row], weights);
            }
        }
    }
}
