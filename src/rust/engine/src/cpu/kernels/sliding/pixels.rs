//! Pooling and depthwise convolution with any window: one output pixel, and a vector of its channels, at a time.

use crate::Result;
use crate::cpu::epilogue::{BLOCK, Epilogue, Rect};
use crate::cpu::kernel::{Context, Kernel};
use crate::cpu::operands::Resources;
use crate::cpu::operands::packed::Packed;
use crate::cpu::operands::windows::{Window, Windows};
use crate::cpu::simd::{Routine, Simd, Vector};
use crate::plan::Product;
use crate::program::{Reduction, Step, WindowAxis};

/// Channels in a rectangle and in a panel of weights.
const WIDTH: usize = 64;

const SUM: u8 = 0;
const MAX: u8 = 1;
const WEIGHTED: u8 = 2;

pub struct Sliding {
    windows: Windows,
    epilogue: Epilogue,
    weights: Option<Packed>,
    takes_max: bool,
}

impl Sliding {
    pub fn pool(step: &Step, op: Reduction, window: &[WindowAxis], simd: Simd) -> Self {
        let windows = Windows::new(step, window);
        let epilogue = Epilogue::new(step, simd);
        Self { windows, epilogue, weights: None, takes_max: op == Reduction::Max }
    }

    pub fn depthwise(
        step: &Step,
        product: &Product,
        window: &[WindowAxis],
        resources: &mut Resources,
    ) -> Result<Self> {
        let weights = Packed::new(step, product.right.depthwise(), WIDTH, resources)?;
        Ok(Self { weights: Some(weights), ..Self::pool(step, Reduction::Sum, window, resources.simd) })
    }
}

impl Kernel for Sliding {
    fn scratch_bytes(&self) -> usize {
        self.weights.as_ref().map_or(0, Packed::scratch_bytes)
    }

    fn held_view(&self) -> Option<usize> {
        self.weights.as_ref().map(|_| 1)
    }

    fn run(&self, context: &Context) -> Result<()> {
        let weights = self.weights.as_ref().map(|weights| weights.get(context));
        let taps: usize = self.windows.taps().iter().product();
        self.epilogue.for_rects(context, WIDTH, BLOCK, taps.div_ceil(4), |rect, results: &mut [f32]| {
            let slide = Slide {
                windows: &self.windows,
                rect,
                input: context.pointer::<f32>(0).wrapping_add(rect.column),
                weights: weights.map_or(std::ptr::null(), |weights| weights[rect.column * taps..].as_ptr()),
                results: results.as_mut_ptr(),
            };
            // SAFETY: windows skip their padding, a panel has a row for each tap, and `results` holds the rectangle.
            unsafe {
                match (weights, self.takes_max) {
                    (Some(_), _) => self.epilogue.simd.run(Combining::<WEIGHTED>(slide)),
                    (None, true) => self.epilogue.simd.run(Combining::<MAX>(slide)),
                    (None, false) => self.epilogue.simd.run(Combining::<SUM>(slide)),
                }
            }
            self.epilogue.finish(context, rect, results);
        });
        Ok(())
    }
}

struct Slide<'a> {
    windows: &'a Windows,
    rect: Rect,
    input: *const f32,
    weights: *const f32,
    results: *mut f32,
}

struct Combining<'a, const HOW: u8>(Slide<'a>);

impl<const HOW: u8> Routine for Combining<'_, HOW> {
    #[inline(always)]
    unsafe fn run<V: Vector>(self) {
        let Slide { windows, rect, .. } = self.0;
        let mut cursor = windows.cursor(rect.row);
        for row in 0..rect.rows {
            let window = windows.next(&mut cursor);
            let mut column = 0;
            while column < rect.columns {
                // SAFETY: each call stays within the rectangle's columns.
                column += unsafe {
                    match rect.columns - column {
                        left if left >= 4 * V::LANES => self.channels::<V, 4>(&window, row, column, V::LANES),
                        left if left >= 2 * V::LANES => self.channels::<V, 2>(&window, row, column, V::LANES),
                        left => self.channels::<V, 1>(&window, row, column, left.min(V::LANES)),
                    }
                };
            }
        }
    }
}

impl<const HOW: u8> Combining<'_, HOW> {
    /// Computes `N` vectors of `len` channels for one pixel, and returns how many channels that is.
    #[inline(always)]
    unsafe fn channels<V: Vector, const N: usize>(
        &self,
        window: &Window,
        row: usize,
        column: usize,
        len: usize,
    ) -> usize {
        let Slide { windows, rect, input, weights, results } = self.0;
        let taps = windows.taps();
        let strides = windows.tap_strides();
        // SAFETY: see `Sliding::run`.
        unsafe {
            let mut totals = [V::splat(if HOW == MAX { f32::NEG_INFINITY } else { 0.0 }); N];
            for plane in window.inside[0].clone() {
                for line in window.inside[1].clone() {
                    let start = window.offset + plane as isize * strides[0] + line as isize * strides[1];
                    for point in window.inside[2].clone() {
                        let source = input.offset(start + point as isize * strides[2]).add(column);
                        let weights = weights
                            .wrapping_add(((plane * taps[1] + line) * taps[2] + point) * WIDTH + column);
                        for (vector, total) in totals.iter_mut().enumerate() {
                            let x = V::load(source.add(vector * V::LANES), len);
                            *total = match HOW {
                                SUM => total.add(x),
                                MAX => total.max(x),
                                _ => total.add_product(x, V::load(weights.add(vector * V::LANES), V::LANES)),
                            };
                        }
                    }
                }
            }
            for (vector, total) in totals.into_iter().enumerate() {
                total.store(results.add(row * rect.columns + column + vector * V::LANES), len);
            }
        }
        N * len
    }
}
