//! Left rows as a multiplier reads them. A convolution's windows are copied into rows a band at a time, which the
//! second-level cache holds while all weights pass.

#![allow(unsafe_op_in_unsafe_fn)]

use crate::cpu::kernel::source_len;
use crate::cpu::microkernels::multiplier::{Operands, Words};
use crate::cpu::operands::windows::{Window, Windows};
use crate::cpu::simd::elements::{element_size, narrow_run};
use crate::cpu::simd::{Routine, Simd, Vector, keep_loop, round_to_bf16};
use crate::program::{Storage, View};
use crate::tensor::{DType, Layout, listed};

/// Bytes that are copied at a time. A band has so many to spare after its last row.
pub const CHUNK: usize = 32;

pub struct Left {
    /// Without windows, where each row starts.
    rows: Layout,
    windows: Option<Windows>,
    /// Elements in a row, or in one tap of a window.
    channels: usize,
    /// Between those.
    step: isize,
    /// A window with no padding is runs of `run_len` adjacent elements, which start at these offsets.
    runs: Vec<isize>,
    run_len: usize,
    storage: Storage,
    source_len: usize,
    operands: Operands,
    /// What gives the source's bytes the multiplier's sign.
    flip: u8,
}

/// Which rows are wanted, and as how many words each.
#[derive(Clone, Copy)]
pub struct Wanted {
    /// The start of the view's source.
    pub source: *const u8,
    /// Elements that come before those of the convolution's group.
    pub skipped: usize,
    pub first: usize,
    pub rows: usize,
    pub depth: usize,
}

/// A pitch for rows of so many words that spreads them over all sets of the cache.
pub fn pitch_for(depth: usize) -> usize {
    16 * (depth.div_ceil(16) | 1)
}

/// Where the runs of a whole window start, and their length.
fn runs_of(windows: &Windows, channels: usize) -> (Vec<isize>, usize) {
    let mut taps =
        Layout { shape: windows.taps()[..].into(), strides: windows.tap_strides()[..].into(), offset: 0 };
    let together =
        if taps.strides[2] == channels as isize { std::mem::replace(&mut taps.shape[2], 1) } else { 1 };
    (listed(taps.len(), taps.offsets().map(|offset| offset as isize)), together * channels)
}

impl Left {
    pub fn new(
        view: &View,
        rows: Layout,
        windows: Option<Windows>,
        (channels, step): (usize, isize),
        operands: Operands,
    ) -> Self {
        let flips = matches!(
            (view.dtype, operands),
            (DType::I8, Operands::UnsignedBytes) | (DType::U8, Operands::SignedBytes)
        );
        let flip = if flips { 0x80 } else { 0 };
        let (runs, run_len) = windows.as_ref().map_or((Vec::new(), 0), |windows| runs_of(windows, channels));
        Self {
            rows,
            windows,
            channels,
            step,
            runs,
            run_len,
            storage: view.storage(),
            source_len: source_len(view),
            operands,
            flip,
        }
    }

    /// For a dense matrix of float32 that becomes bfloat16.
    pub fn of_floats(rows: usize, columns: usize) -> Self {
        Self {
            rows: Layout::dense(&[rows, columns]).axes(0..1),
            windows: None,
            channels: columns,
            step: 1,
            runs: Vec::new(),
            run_len: 0,
            storage: Storage::Full,
            source_len: rows * columns,
            operands: Operands::Bf16,
            flip: 0,
        }
    }

    /// The byte that a value of the source becomes.
    pub fn byte_for(&self, value: i32) -> u8 {
        value as u8 ^ self.flip
    }

    /// The rows in their source, if they have the multiplier's form there. Bytes past the end of a row meet weights of
    /// 0, so they may be anything.
    pub fn in_place(&self, wanted: Wanted, row_step: usize) -> Option<Words> {
        let size = self.operands.size();
        let has_form = self.windows.is_none()
            && element_size(self.storage) == size
            && (self.flip, self.step) == (0, 1)
            && (size == 1 || self.channels * size == 4 * wanted.depth);
        let (run, stride) = self.rows.moving_axes().next_back().unwrap_or((1, 0));
        let pitch = usize::try_from(stride).ok()? * size;
        let start = (self.rows.offset_of(wanted.first) as usize + wanted.skipped) * size;
        let is_even = wanted.first % run + wanted.rows <= run && (start | pitch).is_multiple_of(4);
        let end = start + (wanted.rows.next_multiple_of(row_step) - 1) * pitch + 4 * wanted.depth;
        let start = wanted.source.wrapping_add(start).cast_mut().cast();
        (has_form && is_even && end <= self.source_len * size).then_some(Words { start, pitch: pitch / 4 })
    }

    /// Copies the rows, with `padding` in each byte of a window's padding.
    ///
    /// # Safety
    /// The view has the rows, and `to` has room for them and a chunk more.
    pub unsafe fn gather(&self, simd: Simd, wanted: Wanted, padding: u8, to: Words) {
        simd.run(Gather { left: self, wanted, padding, to, converts_bf16: simd.converts_bf16() });
    }
}

/// It writes from the first byte to the last, so a copy may run on into what comes next.
struct Gather<'a> {
    left: &'a Left,
    wanted: Wanted,
    padding: u8,
    to: Words,
    converts_bf16: bool,
}

impl Routine for Gather<'_> {
    #[inline(always)]
    unsafe fn run<V: Vector>(self) {
        let Self { left, wanted, to, .. } = self;
        let start_of = |row: usize| to.start.add(row * to.pitch).cast::<u8>();
        let Some(windows) = &left.windows else {
            for row in 0..wanted.rows {
                let end =
                    self.copy::<V>(left.rows.offset_of(wanted.first + row), left.channels, start_of(row));
                self.end_row(start_of(row), end);
            }
            return;
        };
        let mut cursor = windows.cursor(wanted.first);
        let mut row = 0;
        while row < wanted.rows {
            let whole = windows.whole_windows(&cursor).min(wanted.rows - row);
            let window = windows.next(&mut cursor);
            if whole == 0 {
                self.end_row(start_of(row), self.window::<V>(windows, window, start_of(row)));
                row += 1;
                continue;
            }
            for pixel in 0..whole {
                let offset = window.offset + pixel as isize * windows.pixel_stride();
                let mut end = start_of(row + pixel);
                for run in &left.runs {
                    end = self.copy::<V>(offset + run, left.run_len, end);
                }
                self.end_row(start_of(row + pixel), end);
            }
            if whole > 1 {
                windows.skip(&mut cursor, whole - 1);
            }
            row += whole;
        }
    }
}

impl Gather<'_> {
    /// Weights of 0 meet the rest of the row, but would leave a float that is not finite as NaN.
    #[inline(always)]
    unsafe fn end_row(&self, start: *mut u8, end: *mut u8) {
        if self.left.operands == Operands::Bf16 {
            self.pad(end, 4 * self.wanted.depth - end.offset_from_unsigned(start));
        }
    }
}

/// Each method returns the end of what it wrote.
impl Gather<'_> {
    #[inline(always)]
    unsafe fn window<V: Vector>(&self, windows: &Windows, window: Window, mut to: *mut u8) -> *mut u8 {
        let Window { offset, inside: [planes, lines, points] } = window;
        let taps = windows.taps();
        let strides = windows.tap_strides();
        let channels = self.left.channels;
        let tap_bytes = channels * self.left.operands.size();
        // Taps that are adjacent in memory are copied together.
        let together = if strides[2] == channels as isize { points.len() } else { 1 };
        for plane in 0..taps[0] {
            for line in 0..taps[1] {
                if !planes.contains(&plane) || !lines.contains(&line) || points.is_empty() {
                    to = self.pad(to, taps[2] * tap_bytes);
                    continue;
                }
                let start = offset + plane as isize * strides[0] + line as isize * strides[1];
                to = self.pad(to, points.start * tap_bytes);
                let mut point = points.start;
                while point < points.end {
                    to = self.copy::<V>(start + point as isize * strides[2], together * channels, to);
                    point += together;
                }
                to = self.pad(to, (taps[2] - points.end) * tap_bytes);
            }
        }
        to
    }

    #[inline(always)]
    unsafe fn pad(&self, to: *mut u8, bytes: usize) -> *mut u8 {
        for chunk in 0..bytes.div_ceil(CHUNK) {
            to.cast::<[u8; CHUNK]>().add(chunk).write([self.padding; CHUNK]);
            keep_loop();
        }
        to.add(bytes)
    }

    #[inline(always)]
    unsafe fn copy<V: Vector>(&self, offset: isize, len: usize, to: *mut u8) -> *mut u8 {
        let Left { storage, step, source_len, operands, flip, .. } = *self.left;
        let offset = offset as usize + self.wanted.skipped;
        let from = self.wanted.source.add(offset * element_size(storage));
        // Whole chunks and vectors are read where the source goes on for long enough.
        let has_room = offset + len + CHUNK <= source_len;
        let bytes = len * operands.size();
        match storage {
            _ if step != 1 => self.copy_singly(from, len, to),
            Storage::Full if operands == Operands::Bf16 => {
                let len = if has_room { len.next_multiple_of(V::LANES) } else { len };
                narrow_run::<V>(from.cast(), to, Storage::BF16, len, self.converts_bf16);
            }
            Storage::Full => {
                for at in 0..len {
                    *to.add(at) = *from.cast::<u32>().add(at) as u8 ^ flip;
                }
            }
            _ if has_room && bytes <= CHUNK && flip == 0 => to.copy_from_nonoverlapping(from, CHUNK),
            _ if has_room => {
                let flips = u64::from_ne_bytes([flip; 8]);
                for chunk in 0..bytes.div_ceil(CHUNK) {
                    let [a, b, c, d] = from.cast::<[u64; 4]>().add(chunk).read_unaligned();
                    to.cast::<[u64; 4]>().add(chunk).write_unaligned([
                        a ^ flips,
                        b ^ flips,
                        c ^ flips,
                        d ^ flips,
                    ]);
                    keep_loop();
                }
            }
            _ => {
                for at in 0..bytes {
                    *to.add(at) = *from.add(at) ^ flip;
                }
            }
        }
        to.add(bytes)
    }

    #[inline(never)]
    unsafe fn copy_singly(&self, from: *const u8, len: usize, to: *mut u8) {
        let Left { storage, step, operands, flip, .. } = *self.left;
        for at in 0..len {
            let from = from.offset(at as isize * step * element_size(storage) as isize);
            match (storage, operands) {
                (Storage::BF16, _) => *to.cast::<u16>().add(at) = *from.cast(),
                (_, Operands::Bf16) => *to.cast::<u16>().add(at) = round_to_bf16(*from.cast()),
                (Storage::Full, _) => *to.add(at) = *from.cast::<u32>() as u8 ^ flip,
                _ => *to.add(at) = *from ^ flip,
            }
        }
    }
}
