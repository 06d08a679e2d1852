//! Runs post-ops over a rectangle.

#![allow(unsafe_op_in_unsafe_fn, clippy::needless_range_loop)]

use smallvec::SmallVec;

use super::{Number, Place, PostOp, PostOps, Results, Term};
use crate::cpu::epilogue::Rect;
use crate::cpu::kernel::Context;
use crate::cpu::simd::elements::{element_size, for_storage, load, store};
use crate::cpu::simd::{Routine, Vector, prefetch, to_lanes};
use crate::program::Storage::{self, BF16, Full, I8, U8};

/// A small float plus this is rounded to a whole number, whose lowest bits are those of the sum.
const ROUNDER: f32 = 12_582_912.0;

/// Evenly spaced rows of adjacent elements. The pitch counts bytes.
#[derive(Clone, Copy)]
struct Rows {
    start: *mut u8,
    pitch: isize,
    storage: Storage,
}

impl Rows {
    fn of_words<T>(start: *const T, pitch: usize) -> Self {
        Self { start: start.cast_mut().cast(), pitch: 4 * pitch as isize, storage: Storage::Full }
    }

    #[inline(always)]
    fn at(&self, row: usize, column: usize, storage: Storage) -> *mut u8 {
        self.start.wrapping_offset(row as isize * self.pitch).wrapping_add(column * element_size(storage))
    }
}

/// A post-op with this run's numbers and addresses.
#[derive(Clone, Copy)]
#[repr(u8)]
enum Action<'a> {
    AddIntegers(Rows),
    ToFloats,
    ToFloatsTimes(Rows),
    Add(Rows),
    Multiply(Rows),
    AddNumber(f32),
    MultiplyByNumber(f32),
    AddDequantized {
        codes: Rows,
        zero: f32,
        scale: f32,
    },
    MultiplyByDequantized {
        codes: Rows,
        zero: f32,
        scale: f32,
    },
    Clamp(f32, f32),
    Divide(f32),
    /// `round(clamp(x)) + ROUNDER + offset`.
    Round {
        low: f32,
        high: f32,
        offset: f32,
    },
    /// The same, with a division before the rounding.
    Quantize {
        low: f32,
        high: f32,
        scale: f32,
        inverse: f32,
        offset: f32,
    },
    LookUp(&'a [u32; 256]),
}

type Actions<'a> = SmallVec<[Action<'a>; 16]>;

impl Place {
    /// The rectangle's rows must be evenly spaced.
    fn rows(&self, context: &Context, rect: Rect) -> Rows {
        let (offset, stride) = self.access.even(rect).expect("the rectangle was cut into even rows");
        let size = element_size(self.access.storage) as isize;
        let start = context.pointer::<u8>(self.view).wrapping_offset(offset * size);
        Rows { start, pitch: stride * size, storage: self.access.storage }
    }
}

impl Number {
    fn get(self, context: &Context) -> f32 {
        match self {
            Self::Literal(number) => number,
            Self::Element { view, offset, storage, is_integer } => {
                let from =
                    context.pointer::<u8>(view).wrapping_offset(offset * element_size(storage) as isize);
                // SAFETY: the view has this element, and arrays need no instruction set.
                let [value, ..] = unsafe { load::<[f32; 4]>(from, storage, 1) };
                if is_integer { value.to_bits() as i32 as f32 } else { value }
            }
        }
    }
}

impl PostOps {
    fn places(&self) -> impl Iterator<Item = &Place> {
        let read = self.ops.iter().filter_map(|op| match op {
            PostOp::Load(place) | PostOp::AddIntegers(place) => Some(place),
            PostOp::Add(term) | PostOp::Multiply(term) => match term {
                Term::Floats(place) | Term::Dequantized { codes: place, .. } => Some(place),
                Term::Number(_) => None,
            },
            _ => None,
        });
        read.chain(&self.output)
    }

    /// Asks for the memory that a rectangle will read and write.
    pub fn prefetch(&self, context: &Context, rect: Rect) {
        for place in self.places().filter(|place| place.access.even(rect).is_some_and(|even| even.1 != 0)) {
            let rows = place.rows(context, rect);
            for line in 0..(rect.columns * element_size(rows.storage)).div_ceil(64) {
                (0..rect.rows).for_each(|row| prefetch(rows.at(row, 64 * line, Storage::U8).cast()));
            }
        }
    }

    /// # Safety
    /// The rectangle is inside the grid, and no other thread has any of it. Unless the step is a map, `results` has the
    /// rectangle's, and any offsets have one for each of its columns.
    pub unsafe fn run(&self, context: &Context, rect: Rect, results: Results) {
        if self.ops.is_empty() && self.output.is_none() && results.offsets.is_none() {
            return;
        }
        let mut done = 0;
        while done < rect.rows {
            let row = rect.row + done;
            let rows =
                self.places().fold(rect.rows - done, |rows, place| rows.min(place.access.run_from(row)));
            let part = Rect { row, rows, ..rect };
            let own = Rows::of_words(results.start.wrapping_add(done * results.pitch), results.pitch);
            let input = if let Some(PostOp::Load(place)) = self.ops.first() {
                place.rows(context, part)
            } else {
                own
            };
            let output = self.output.as_ref().map_or(own, |place| place.rows(context, part));
            let mut actions = Actions::new();
            if let Some(offsets) = results.offsets {
                actions.push(Action::AddIntegers(Rows::of_words(offsets.as_ptr(), 0)));
            }
            self.ops.iter().for_each(|op| add_actions(op, context, part, &mut actions));
            let converts_bf16 = self.simd.converts_bf16();
            self.simd.run(Pass {
                input,
                actions: &actions,
                output,
                rows,
                columns: rect.columns,
                converts_bf16,
            });
            done += rows;
        }
    }
}

fn add_actions<'a>(op: &'a PostOp, context: &Context, rect: Rect, actions: &mut Actions<'a>) {
    let rows = |place: &Place| place.rows(context, rect);
    let get = |number: &Number| number.get(context);
    let action = match op {
        PostOp::Load(_) => return,
        PostOp::AddIntegers(place) => Action::AddIntegers(rows(place)),
        PostOp::ToFloats => Action::ToFloats,
        PostOp::Add(Term::Number(number)) => Action::AddNumber(get(number)),
        PostOp::Add(Term::Floats(place)) => Action::Add(rows(place)),
        PostOp::Add(Term::Dequantized { codes, zero, scale }) => {
            Action::AddDequantized { codes: rows(codes), zero: get(zero), scale: get(scale) }
        }
        PostOp::Multiply(Term::Number(number)) => Action::MultiplyByNumber(get(number)),
        PostOp::Multiply(Term::Floats(place)) => return add_multiplication(rows(place), actions),
        PostOp::Multiply(Term::Dequantized { codes, zero, scale }) => {
            Action::MultiplyByDequantized { codes: rows(codes), zero: get(zero), scale: get(scale) }
        }
        PostOp::Divide(number) => Action::Divide(get(number)),
        PostOp::Subtract(number) => return add_subtraction(get(number), actions),
        PostOp::Clamp(low, high) => Action::Clamp(*low, *high),
        PostOp::Quantize { scale, zero, low, high, as_byte } => {
            return add_quantization(get(scale), get(zero), [*low, *high], *as_byte, actions);
        }
        PostOp::LookUp(table) => Action::LookUp(table),
    };
    actions.push(action);
}

/// It joins a conversion that comes just before.
fn add_multiplication(factors: Rows, actions: &mut Actions) {
    match actions.last_mut() {
        Some(last @ Action::ToFloats) if factors.storage == Full => *last = Action::ToFloatsTimes(factors),
        _ => actions.push(Action::Multiply(factors)),
    }
}

/// A small whole number joins a rounding that comes just before.
fn add_subtraction(number: f32, actions: &mut Actions) {
    let is_whole = number == f32::from(number as i16);
    match actions.last_mut() {
        Some(Action::Round { offset, .. } | Action::Quantize { offset, .. }) if is_whole => *offset -= number,
        Some(Action::ToFloats) if number == 0.0 => {}
        _ => actions.push(Action::AddNumber(-number)),
    }
}

fn add_quantization(mut scale: f32, zero: f32, bounds: [f32; 2], as_byte: bool, actions: &mut Actions) {
    // Others are too far from 1 to be divided by through their inverses.
    if !(1e-20..1e20).contains(&scale) {
        actions.push(Action::Divide(scale));
        scale = 1.0;
    }
    let offset = if as_byte { zero } else { zero - ROUNDER };
    let [low, high] = bounds.map(|bound| (bound - zero) * scale);
    actions.push(match scale {
        1.0 => Action::Round { low, high, offset },
        _ => Action::Quantize { low, high, scale, inverse: scale.recip(), offset },
    });
}

struct Pass<'a> {
    input: Rows,
    actions: &'a [Action<'a>],
    output: Rows,
    rows: usize,
    columns: usize,
    converts_bf16: bool,
}

impl Routine for Pass<'_> {
    #[inline(always)]
    unsafe fn run<V: Vector>(self) {
        let mut column = self.columns - self.columns % (8 * V::LANES);
        for row in 0..self.rows {
            for first in (0..column).step_by(8 * V::LANES) {
                self.block::<V, 8, 8>(row, first, V::LANES);
            }
        }
        while column < self.columns {
            // Narrower blocks take several rows, and what those leave goes a vector at a time.
            let (rows, columns) = match (self.columns - column) / V::LANES {
                4.. => self.blocks::<V, 4>(column),
                2.. => self.blocks::<V, 2>(column),
                1 => self.blocks::<V, 1>(column),
                0 => (0, self.columns - column),
            };
            for row in rows..self.rows {
                for first in (column..column + columns).step_by(V::LANES) {
                    self.block::<V, 1, 1>(row, first, columns.min(V::LANES));
                }
            }
            column += columns;
        }
    }
}

impl Pass<'_> {
    /// Returns how many rows and columns it did.
    #[inline(always)]
    unsafe fn blocks<V: Vector, const ACROSS: usize>(&self, column: usize) -> (usize, usize) {
        let rows = self.rows - self.rows % (8 / ACROSS);
        for row in (0..rows).step_by(8 / ACROSS) {
            self.block::<V, 8, ACROSS>(row, column, V::LANES);
        }
        (rows, ACROSS * V::LANES)
    }

    /// Takes `N` vectors of `len` columns, in rows of `ACROSS`, through all actions.
    #[inline(always)]
    unsafe fn block<V: Vector, const N: usize, const ACROSS: usize>(
        &self,
        row: usize,
        column: usize,
        len: usize,
    ) {
        let place = |rows: &Rows, vector: usize, storage: Storage| {
            rows.at(row + vector / ACROSS, column + vector % ACROSS * V::LANES, storage)
        };
        let mut values = [V::splat(0.0); N];
        // A macro, because closures would not be compiled for the instruction set.
        macro_rules! each {
            (|$x:ident| $body:expr) => {
                for vector in 0..N {
                    let $x = values[vector];
                    values[vector] = $body;
                }
            };
            ($rows:expr, $storage:expr, |$x:pat_param, $y:ident| $body:expr) => {
                for vector in 0..N {
                    let $x = values[vector];
                    let $y = load::<V>(place($rows, vector, $storage), $storage, len);
                    values[vector] = $body;
                }
            };
        }
        for_storage!(self.input.storage, |storage| each!(&self.input, storage, |_, y| y));
        for action in self.actions {
            match *action {
                Action::AddIntegers(ref rows) => each!(rows, Full, |x, y| x.add_integers(y)),
                Action::ToFloats => each!(|x| x.integers_to_floats()),
                Action::ToFloatsTimes(ref rows) => {
                    each!(rows, Full, |x, y| x.integers_to_floats().mul(y))
                }
                Action::Add(ref rows) if rows.storage == Full => {
                    each!(rows, Full, |x, y| x.add(y))
                }
                Action::Add(ref rows) => each!(rows, BF16, |x, y| x.add(y)),
                Action::Multiply(ref rows) if rows.storage == Full => {
                    each!(rows, Full, |x, y| x.mul(y))
                }
                Action::Multiply(ref rows) => each!(rows, BF16, |x, y| x.mul(y)),
                Action::AddNumber(number) => each!(|x| x.add(V::splat(number))),
                Action::MultiplyByNumber(number) => each!(|x| x.mul(V::splat(number))),
                Action::AddDequantized { ref codes, zero, scale } => match codes.storage {
                    U8 => each!(codes, U8, |x, y| x.add(dequantize(y, zero, scale))),
                    I8 => each!(codes, I8, |x, y| x.add(dequantize(y, zero, scale))),
                    _ => each!(codes, Full, |x, y| x.add(dequantize(y, zero, scale))),
                },
                Action::MultiplyByDequantized { ref codes, zero, scale } => match codes.storage {
                    U8 => each!(codes, U8, |x, y| x.mul(dequantize(y, zero, scale))),
                    I8 => each!(codes, I8, |x, y| x.mul(dequantize(y, zero, scale))),
                    _ => each!(codes, Full, |x, y| x.mul(dequantize(y, zero, scale))),
                },
                Action::Clamp(low, high) => each!(|x| clamp(x, low, high)),
                Action::Divide(divisor) => each!(|x| divide(x, divisor)),
                Action::Round { low, high, offset } => each!(|x| round(clamp(x, low, high), offset)),
                Action::Quantize { low, high, scale, inverse, offset } => {
                    each!(|x| round(divide_by_inverse(clamp(x, low, high), scale, inverse), offset))
                }
                Action::LookUp(table) => values = look_up(values, table),
            }
        }
        let output = &self.output;
        match output.storage {
            U8 | I8 if ACROSS >= 4 => {
                for (index, &four) in values.as_chunks().0.iter().enumerate() {
                    V::store_bytes_of_four(four, place(output, 4 * index, U8));
                }
            }
            storage => for_storage!(if storage == I8 { U8 } else { storage }, |storage| {
                for vector in 0..N {
                    store(values[vector], place(output, vector, storage), storage, len, self.converts_bf16);
                }
            }),
        }
    }
}

#[inline(always)]
unsafe fn dequantize<V: Vector>(codes: V, zero: f32, scale: f32) -> V {
    codes.integers_to_floats().add(V::splat(-zero)).mul(V::splat(scale))
}

#[inline(always)]
unsafe fn clamp<V: Vector>(x: V, low: f32, high: f32) -> V {
    x.at_least(V::splat(low)).at_most(V::splat(high))
}

#[inline(always)]
unsafe fn round<V: Vector>(x: V, offset: f32) -> V {
    x.add(V::splat(ROUNDER)).add(V::splat(offset))
}

#[inline(always)]
unsafe fn divide<V: Vector>(x: V, divisor: f32) -> V {
    let mut lanes = to_lanes::<V, f32>(x);
    for lane in 0..V::LANES {
        lanes[lane] /= divisor;
    }
    V::load(lanes.as_ptr(), V::LANES)
}

/// One step of correction makes the product with the inverse round as the quotient does (Markstein, 1990).
#[inline(always)]
unsafe fn divide_by_inverse<V: Vector>(x: V, divisor: f32, inverse: f32) -> V {
    if !V::FUSES {
        return divide(x, divisor);
    }
    let estimate = x.mul(V::splat(inverse));
    estimate.add_product(x.add_product(estimate, V::splat(-divisor)), V::splat(inverse))
}

/// Gather instructions are slower than this on many processors.
#[inline(always)]
unsafe fn look_up<V: Vector, const N: usize>(mut values: [V; N], table: &[u32; 256]) -> [V; N] {
    let mut spilled = values;
    let lanes = spilled.as_mut_ptr().cast::<u32>();
    for lane in 0..N * V::LANES {
        lanes.add(lane).write_volatile(table[usize::from(lanes.add(lane).cast::<u8>().read_volatile())]);
    }
    for vector in 0..N {
        values[vector] = V::load(lanes.add(vector * V::LANES).cast(), V::LANES);
    }
    values
}
