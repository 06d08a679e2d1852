//! How the blocks of an epilogue lie in one view, and their copies to and from it.

use std::mem::MaybeUninit;

use super::{BLOCK, Rect};
use crate::cpu::simd::elements::{element_size, for_storage, narrow_run, widen_run};
use crate::cpu::simd::strided::{Strided, copy};
use crate::cpu::simd::{Routine, Simd, Vector};
use crate::plan::Grid;
use crate::program::Storage;
use crate::tensor::{Layout, coalesce};

/// With fewer elements than this in a run of evenly spaced rows, finding the runs takes longer than copying them.
const SHORT_RUN: usize = 128;
const LONGEST_PATTERN: usize = 4096;

pub struct Access {
    /// The rows, in as few axes as this view needs. There is one at least.
    rows: Layout,
    /// The size and the stride of the last of those axes, and the stride of the columns.
    run: (usize, isize),
    pub column_stride: isize,
    pub storage: Storage,
    is_one_run: bool,
    /// For short runs: the offset of each element of so many inner rows that the pattern is worth repeating.
    pattern: Vec<i32>,
}

impl Access {
    pub fn new(grid: &Grid, view: usize, storage: Storage) -> Self {
        let mut rows = [grid.row_layouts[view].clone()];
        coalesce(&mut rows);
        let [rows] = rows.map(|rows| if rows.rank() == 0 { rows.insert_axis(0, 1, 0) } else { rows });
        let last = rows.rank() - 1;
        let whole = rows.insert_axis(rows.rank(), grid.columns, grid.column_strides[view]);
        let run = (rows.shape[last], rows.strides[last]);
        let column_stride = grid.column_strides[view];
        Self { rows, run, column_stride, storage, is_one_run: last == 0, pattern: pattern_of(&whole) }
    }

    /// Whether columns are adjacent, and evenly spaced rows come in runs that are worth finding.
    pub fn has_long_rows(&self) -> bool {
        self.column_stride == 1 && self.pattern.is_empty()
    }

    /// The number of rows from `row` on that are evenly spaced.
    #[inline(always)]
    pub fn run_from(&self, row: usize) -> usize {
        let run = self.run.0;
        run - if row < run { row } else { row % run }
    }

    #[inline(always)]
    fn start(&self, row: usize, column: usize) -> isize {
        let offset = if self.is_one_run {
            self.rows.offset + row as isize * self.run.1
        } else {
            self.rows.offset_of(row)
        };
        offset + column as isize * self.column_stride
    }

    /// Where the block starts and how far apart its rows are, if they are evenly spaced.
    #[inline(always)]
    pub fn even(&self, block: Rect) -> Option<(isize, isize)> {
        let stride = if block.rows > 1 { self.run.1 } else { 0 };
        (self.run_from(block.row) >= block.rows).then(|| (self.start(block.row, block.column), stride))
    }

    /// Loads the block from the view, whose source starts at `far`, into `near`, or stores it from there.
    ///
    /// # Safety
    /// The block is inside the grid, `near` holds it, and `T` has the size of the view's compute type.
    #[inline(always)]
    pub unsafe fn transfer<T: Copy>(
        &self,
        grid: &Grid,
        block: Rect,
        far: *mut T,
        near: Strided<T>,
        loads: bool,
    ) {
        let is_dense = (near.row_stride, near.column_stride) == (grid.columns as isize, 1);
        if !self.pattern.is_empty() && block.columns == grid.columns && is_dense {
            // SAFETY: passed on from the caller.
            return unsafe { self.by_pattern(block, far, near.start, loads) };
        }
        let mut done = 0;
        while done < block.rows {
            let rows = self.run_from(block.row + done).min(block.rows - done);
            let start = far.wrapping_offset(self.start(block.row + done, block.column));
            let far = Strided { start, row_stride: self.run.1, column_stride: self.column_stride };
            let near = Strided { start: near.start.wrapping_offset(done as isize * near.row_stride), ..near };
            let (from, to) = if loads { (far, near) } else { (near, far) };
            // SAFETY: the rows are within one run, and so inside the view.
            unsafe { copy(from, to, rows, block.columns) };
            done += rows;
        }
    }

    /// As `transfer`, for a view that is narrower than its compute type. `near` is dense for a load.
    ///
    /// # Safety
    /// As for `transfer`. The block has at most `BLOCK` elements.
    #[inline(never)]
    pub unsafe fn convert(
        &self,
        simd: Simd,
        grid: &Grid,
        block: Rect,
        far: *mut u8,
        near: Strided<u32>,
        loads: bool,
    ) {
        let size = element_size(self.storage) as isize;
        let mut wide = MaybeUninit::<[u32; BLOCK]>::uninit();
        let mut narrow = MaybeUninit::<[u16; BLOCK]>::uninit();
        let dense = Strided::dense(narrow.as_mut_ptr().cast::<u8>(), block.columns);
        let mut conversion = Conversion {
            narrow: dense,
            wide: near,
            size: [block.rows, block.columns],
            storage: self.storage,
            loads,
            converts_bf16: simd.converts_bf16(),
        };
        // SAFETY: passed on from the caller. Both spare blocks are written before they are read.
        unsafe {
            if near.column_stride != 1 {
                conversion.wide = Strided::dense(wide.as_mut_ptr().cast(), block.columns);
                copy(near, conversion.wide, block.rows, block.columns);
            }
            if let Some((offset, row_stride)) = self.even(block).filter(|_| self.column_stride == 1) {
                conversion.narrow =
                    Strided { start: far.offset(offset * size), row_stride, column_stride: 1 };
                return simd.run(conversion);
            }
            if !loads {
                simd.run(conversion);
            }
            match size {
                1 => self.transfer(grid, block, far, dense, loads),
                _ => self.transfer::<u16>(grid, block, far.cast(), dense.cast(), loads),
            }
            if loads {
                simd.run(conversion);
            }
        }
    }

    /// Where each eight offsets are neighbours, or are all the same.
    #[inline(always)]
    unsafe fn by_eights<T: Copy>(&self, offsets: &[i32], far: *mut T, near: *mut T, loads: bool) {
        for (index, &offset) in offsets.iter().step_by(8).enumerate() {
            // SAFETY: passed on from the caller.
            unsafe {
                let far = far.offset(offset as isize);
                let near = near.cast::<[T; 8]>().add(index);
                match (loads, self.column_stride) {
                    (true, 0) => *near = [*far; 8],
                    (true, _) => *near = *far.cast(),
                    (false, _) => *far.cast() = *near,
                }
            }
        }
    }

    /// For a block of whole rows, and a dense `near`.
    #[inline(never)]
    unsafe fn by_pattern<T: Copy>(&self, block: Rect, far: *mut T, mut near: *mut T, loads: bool) {
        let mut at = block.row * block.columns;
        let end = (block.row + block.rows) * block.columns;
        let has_eights = block.columns.is_multiple_of(8)
            && (self.column_stride == 1 || (self.column_stride == 0 && loads));
        while at < end {
            let within = at % self.pattern.len();
            let offsets = &self.pattern[within..self.pattern.len().min(within + end - at)];
            let far = far.wrapping_offset(self.rows.offset_of((at - within) / block.columns));
            // SAFETY: each offset is that of an element of the block.
            unsafe {
                if has_eights {
                    self.by_eights(offsets, far, near, loads);
                } else {
                    one_by_one(offsets, far, near, loads);
                }
            }
            at += offsets.len();
            near = near.wrapping_add(offsets.len());
        }
    }
}

/// Copies between the elements at `offsets` from `far`, and those that follow one another from `near`.
#[inline(always)]
unsafe fn one_by_one<T: Copy>(offsets: &[i32], far: *mut T, near: *mut T, loads: bool) {
    let offsets = offsets.iter().map(|&offset| offset as isize).enumerate();
    // SAFETY: passed on from the caller.
    unsafe {
        match loads {
            true => offsets.for_each(|(index, offset)| *near.add(index) = *far.offset(offset)),
            false => offsets.for_each(|(index, offset)| *far.offset(offset) = *near.add(index)),
        }
    }
}

/// See [`Access::pattern`]. The layout has the axes of the rows, and then the columns. Long runs have no pattern.
fn pattern_of(layout: &Layout) -> Vec<i32> {
    let run_axis = layout.rank() - 2;
    let len_from = |axis: usize| layout.shape[axis..].iter().product::<usize>();
    if run_axis == 0 || len_from(run_axis) >= SHORT_RUN {
        return Vec::new();
    }
    let outermost = (0..run_axis).take_while(|&axis| len_from(axis) > LONGEST_PATTERN).count();
    let first = (outermost..run_axis).rfind(|&axis| len_from(axis) >= 2 * SHORT_RUN).unwrap_or(outermost);
    Layout { offset: 0, ..layout.axes(first..layout.rank()) }.offsets().map(|at| at as i32).collect()
}

/// Widens or narrows rows of adjacent elements. Strides count elements.
#[derive(Clone, Copy)]
struct Conversion {
    narrow: Strided<u8>,
    wide: Strided<u32>,
    size: [usize; 2],
    storage: Storage,
    loads: bool,
    converts_bf16: bool,
}

impl Routine for Conversion {
    #[inline(always)]
    unsafe fn run<V: Vector>(self) {
        let Self { narrow, wide, size: [mut rows, mut columns], .. } = self;
        if narrow.row_stride == columns as isize && wide.row_stride == columns as isize {
            (rows, columns) = (1, rows * columns);
        }
        for_storage!(self.storage, |storage| {
            for row in 0..rows as isize {
                // SAFETY: both sides have the row.
                unsafe {
                    let narrow =
                        narrow.start.offset(row * narrow.row_stride * element_size(storage) as isize);
                    let wide = wide.start.offset(row * wide.row_stride).cast();
                    match self.loads {
                        true => widen_run::<V>(narrow, storage, wide, columns),
                        false => narrow_run::<V>(wide, narrow, storage, columns, self.converts_bf16),
                    }
                }
            }
        });
    }
}
