//! How the blocks of an epilogue lie in one view, and their copies to and from it.

use super::epilogue::Region;
use super::strided::{Strided, copy};
use crate::plan::Grid;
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
    is_one_run: bool,
    /// For short runs: the offset of each element of so many inner rows that the pattern is worth repeating.
    pattern: Vec<i32>,
}

impl Access {
    pub fn new(grid: &Grid, view: usize) -> Self {
        let mut rows = [grid.row_layouts[view].clone()];
        coalesce(&mut rows);
        let [rows] = rows.map(|rows| if rows.rank() == 0 { rows.insert_axis(0, 1, 0) } else { rows });
        let (last, whole) =
            (rows.rank() - 1, rows.insert_axis(rows.rank(), grid.columns, grid.column_strides[view]));
        let len_from = |axis: usize| whole.shape[axis..].iter().product::<usize>();
        let mut pattern = Vec::new();
        if last > 0 && len_from(last) < SHORT_RUN {
            let first = (0..last).take_while(|&axis| len_from(axis) > LONGEST_PATTERN).count();
            let first = (first..last).rfind(|&axis| len_from(axis) >= 2 * SHORT_RUN).unwrap_or(first);
            pattern.extend(Layout { offset: 0, ..whole.axes(first..last + 2) }.offsets().map(|at| at as i32));
        }
        let (run, column_stride) = ((rows.shape[last], rows.strides[last]), grid.column_strides[view]);
        Self { rows, run, column_stride, is_one_run: last == 0, pattern }
    }

    /// The number of rows from `row` on that are evenly spaced.
    #[inline(always)]
    fn run_from(&self, row: usize) -> usize {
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
    pub fn even(&self, block: Region) -> Option<(isize, isize)> {
        let stride = if block.rows > 1 { self.run.1 } else { 0 };
        (self.run_from(block.row) >= block.rows).then(|| (self.start(block.row, block.column), stride))
    }

    /// Loads the block from the view, whose source starts at `far`, into `near`, or stores it from there.
    ///
    /// # Safety
    /// The block is inside the grid, `near` holds it, and `T` has the size of the view's lane.
    #[inline(always)]
    pub unsafe fn transfer<T: Copy>(
        &self,
        grid: &Grid,
        block: Region,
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
    unsafe fn by_pattern<T: Copy>(&self, block: Region, far: *mut T, mut near: *mut T, loads: bool) {
        let (mut at, end) = (block.row * block.columns, (block.row + block.rows) * block.columns);
        while at < end {
            let within = at % self.pattern.len();
            let offsets = &self.pattern[within..self.pattern.len().min(within + end - at)];
            let far = far.wrapping_offset(self.rows.offset_of((at - within) / block.columns));
            // SAFETY: each offset is that of an element of the block.
            unsafe {
                if block.columns.is_multiple_of(8)
                    && (self.column_stride == 1 || (self.column_stride == 0 && loads))
                {
                    self.by_eights(offsets, far, near, loads);
                    (at, near) = (at + offsets.len(), near.add(offsets.len()));
                    continue;
                }
                let pairs = offsets
                    .iter()
                    .enumerate()
                    .map(|(index, &offset)| (near.add(index), far.offset(offset as isize)));
                match loads {
                    true => pairs.for_each(|(near, far)| *near = *far),
                    false => pairs.for_each(|(near, far)| *far = *near),
                }
            }
            (at, near) = (at + offsets.len(), near.wrapping_add(offsets.len()));
        }
    }
}
