//! Where a product finds its left rows. A convolution copies no input: a table points at each tap of each window.

use std::ops::Range;

use crate::cpu::microkernels::tile::{MAX_ROWS, NO_RUN, Run, Shape};
use crate::cpu::operands::windows::{Cursor, Window, Windows};
use crate::plan::Product;
use crate::program::{Step, WindowAxis};
use crate::tensor::{Layout, filled, reserved};

/// A run shorter than this takes as long to begin as to do.
const SHORT_RUN: usize = 16;

/// In a tile that keeps the multiply-add units busy.
const LEAST_ROWS: usize = 4;

pub struct LeftRows {
    /// Where each starts, if there are no windows.
    starts: Layout,
    windows: Option<Windows>,
    /// Bytes in an element.
    size: isize,
    /// Whether the taps along the last axis make one run, where none is padding.
    joins_taps: bool,
    /// The channels, if they are so few that taps are joined even at the edges, through a copy.
    few_channels: Option<usize>,
    /// Whether whole tiles lack the same taps along a line, so that it pays to end a tile where those change.
    is_dilated_far: bool,
    /// What a tap in the padding points to.
    zeros: Vec<f32>,
}

/// The runs of a band of rows.
pub struct Table {
    pieces: Vec<Piece>,
    runs: Vec<Run>,
    /// Joined taps of which some are padding, for each line of a window at an edge.
    copies: Vec<Vec<f32>>,
}

// SAFETY: it only holds addresses.
unsafe impl Send for Table {}
// SAFETY: as above.
unsafe impl Sync for Table {}

/// Left rows that one call of the inner loop takes: a tile, or several that are `pitch` bytes a row apart.
pub struct Piece {
    /// Counted from the band's first.
    pub first: usize,
    pub rows: usize,
    pub pitch: isize,
    runs: Range<usize>,
}

impl Table {
    pub fn pieces(&self) -> impl Iterator<Item = (&Piece, &[Run])> {
        self.pieces.iter().map(|piece| (piece, &self.runs[piece.runs.clone()]))
    }
}

impl LeftRows {
    /// An element has `size` bytes. Unless it `may_join`, each tap is a run of its own.
    pub fn new(step: &Step, product: &Product, size: usize, may_join: bool) -> Self {
        let windows = product.window.as_ref().map(|window| Windows::new(step, window));
        let padding = windows.as_ref().map_or(0, |windows| windows.taps()[2] * product.channels);
        let are_adjacent = |windows: &Windows| windows.tap_strides()[2] == product.channels as isize;
        let is_far = |axis: &WindowAxis| axis.taps > 1 && axis.dilation >= 2 * LEAST_ROWS * axis.stride;
        let joins_taps = may_join && windows.as_ref().is_some_and(are_adjacent);
        let copies = joins_taps && size == size_of::<f32>() && product.channels < SHORT_RUN;
        Self {
            starts: product.left_rows.clone(),
            size: size as isize,
            joins_taps,
            is_dilated_far: product.window.iter().filter_map(|window| window.last()).any(is_far),
            few_channels: copies.then_some(product.channels),
            zeros: filled(padding, 0.0),
            windows,
        }
    }

    pub fn is_evenly_spaced(&self) -> bool {
        self.windows.is_none() && self.starts.rank() <= 1
    }

    /// Where row `first` starts, and the bytes from each row to the next, if no table is needed.
    #[inline]
    pub fn evenly_spaced(&self, source: *const f32, first: usize) -> Option<(*const f32, isize)> {
        let stride = self.starts.strides.first().copied().unwrap_or(0);
        self.is_evenly_spaced()
            .then(|| (self.shifted(source, self.starts.offset + first as isize * stride), stride * self.size))
    }

    /// Calls `f` with a row, counted from the first, a tap of it that is not padding, and where that starts.
    #[inline]
    pub fn for_each_tap(
        &self,
        source: *const f32,
        rows: Range<usize>,
        mut f: impl FnMut(usize, usize, *const f32),
    ) {
        let Some(windows) = &self.windows else {
            return rows
                .enumerate()
                .for_each(|(own, row)| f(own, 0, self.shifted(source, self.starts.offset_of(row))));
        };
        let mut cursor = windows.cursor(rows.start);
        for row in 0..rows.len() {
            let window = windows.next(&mut cursor);
            window.for_each_tap(windows.taps(), windows.tap_strides(), |tap, offset| {
                f(row, tap, self.shifted(source, offset))
            });
        }
    }

    /// Cuts the rows into pieces, and finds where their runs start.
    ///
    /// # Safety
    /// `source` is the start of a group in the left view's source, which has these rows.
    pub unsafe fn locate(&self, source: *const f32, rows: Range<usize>, shape: Shape) -> Table {
        let tiles = rows.len().div_ceil(shape.rows);
        let taps = self.windows.as_ref().map_or(1, |windows| windows.taps().iter().product());
        let mut table =
            Table { pieces: Vec::with_capacity(tiles), runs: reserved(tiles * taps), copies: Vec::new() };
        let mut cursor = self.windows.as_ref().map(|windows| (windows, windows.cursor(rows.start)));
        let mut first = 0;
        while first < rows.len() {
            let most = shape.next_rows(rows.len() - first);
            let first_run = table.runs.len();
            let (taken, pitch) = match &mut cursor {
                // SAFETY: passed on from the caller.
                Some((windows, cursor)) => unsafe {
                    self.take_windows(windows, cursor, most, shape, source, &mut table)
                },
                None => {
                    let taken = most.min(shape.rows);
                    let offset = |i: usize| self.starts.offset_of(rows.start + first + i.min(taken - 1));
                    table.runs.push(std::array::from_fn(|i| self.shifted(source, offset(i))));
                    (taken, 0)
                }
            };
            table.pieces.push(Piece { first, rows: taken, pitch, runs: first_run..table.runs.len() });
            first += taken;
        }
        table
    }

    /// Adds the runs of the next piece, which has `most` pixels at most. Returns its rows and its pitch.
    unsafe fn take_windows(
        &self,
        windows: &Windows,
        cursor: &mut Cursor,
        most: usize,
        shape: Shape,
        source: *const f32,
        table: &mut Table,
    ) -> (usize, isize) {
        let mut rows = most.min(shape.rows);
        if self.is_dilated_far {
            let alike = windows.alike_along_line(cursor, most.min(2 * shape.rows));
            if alike >= LEAST_ROWS {
                rows = shape.next_rows(alike).min(shape.rows);
            }
        }
        // Whole tiles that meet no padding are evenly spaced, and so can share the runs of the first.
        let even_rows = windows.whole_along_line(cursor).min(most) / shape.rows * shape.rows;
        // SAFETY: passed on from the caller.
        unsafe { self.point_at_windows(windows, cursor, rows, source, table) };
        if rows < shape.rows || even_rows <= rows {
            return (rows, 0);
        }
        windows.skip(cursor, even_rows - rows);
        (even_rows, windows.pixel_stride() * self.size)
    }

    /// Adds the runs of the next `rows` pixels.
    unsafe fn point_at_windows(
        &self,
        windows: &Windows,
        cursor: &mut Cursor,
        rows: usize,
        source: *const f32,
        Table { runs, copies, .. }: &mut Table,
    ) {
        let mut taps = windows.taps();
        let strides = windows.tap_strides();
        if self.few_channels.is_some() || (self.joins_taps && windows.whole_along_line(cursor) >= rows) {
            taps[2] = 1;
        }
        let known = runs.len();
        let padding = [self.zeros.as_ptr(); MAX_ROWS];
        runs.resize(known + taps.iter().product::<usize>(), padding);
        let runs = &mut runs[known..];
        for row in 0..rows {
            let window = windows.next(cursor);
            if let Some(channels) = self.few_channels.filter(|_| window.inside[2].len() < windows.taps()[2]) {
                // SAFETY: passed on from the caller.
                let copy = unsafe { padded_copy(windows, &window, source, channels) };
                for (run, line) in runs.iter_mut().zip(copy.chunks(windows.taps()[2] * channels)) {
                    run[row] = line.as_ptr();
                }
                copies.push(copy);
                continue;
            }
            window.for_each_tap(taps, strides, |tap, offset| runs[tap][row] = self.shifted(source, offset));
        }
        for run in runs.iter_mut().filter(|run| **run == padding) {
            *run = NO_RUN;
        }
    }

    /// So many elements further on in the left source.
    #[inline]
    pub fn shifted(&self, source: *const f32, elements: isize) -> *const f32 {
        source.wrapping_byte_offset(elements * self.size)
    }
}

/// All taps of a window, with zeros for its padding.
///
/// # Safety
/// It is a window of `source`, whose taps along the last axis are adjacent.
unsafe fn padded_copy(windows: &Windows, window: &Window, source: *const f32, channels: usize) -> Vec<f32> {
    let taps = windows.taps();
    let strides = windows.tap_strides();
    let [planes, lines, points] = window.inside.clone();
    let mut copy = vec![0.0; taps.iter().product::<usize>() * channels];
    if points.is_empty() {
        return copy;
    }
    for plane in planes {
        for line in lines.clone() {
            let within =
                plane as isize * strides[0] + line as isize * strides[1] + points.start as isize * strides[2];
            // SAFETY: these taps are inside the source.
            let inside = unsafe {
                std::slice::from_raw_parts(source.offset(window.offset + within), points.len() * channels)
            };
            copy[((plane * taps[1] + line) * taps[2] + points.start) * channels..][..inside.len()]
                .copy_from_slice(inside);
        }
    }
    copy
}
