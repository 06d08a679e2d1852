//! Copies of a rectangle between strided memory and a dense block.

/// Element `(row, column)` is at `start + row * row_stride + column * column_stride`.
#[derive(Clone, Copy)]
pub struct Strided<T> {
    pub start: *mut T,
    pub row_stride: isize,
    pub column_stride: isize,
}

impl<T> Strided<T> {
    pub fn dense(start: *mut T, columns: usize) -> Self {
        Self { start, row_stride: columns as isize, column_stride: 1 }
    }

    fn transposed(self) -> Self {
        Self { start: self.start, row_stride: self.column_stride, column_stride: self.row_stride }
    }
}

/// # Safety
/// Both sides are valid for `rows x columns` elements, and do not overlap.
#[inline(always)]
pub unsafe fn copy<T: Copy>(mut from: Strided<T>, mut to: Strided<T>, mut rows: usize, mut columns: usize) {
    // The inner loop goes along the rows instead if they are far more, or closer together in memory.
    let reach = |side: fn(&Strided<T>) -> isize| side(&from).abs().max(side(&to).abs());
    if (columns < 8 && rows > columns) || (rows >= 8 && reach(|s| s.row_stride) < reach(|s| s.column_stride))
    {
        (from, to, rows, columns) = (from.transposed(), to.transposed(), columns, rows);
    }
    for row in 0..rows as isize {
        // SAFETY: every access is to one of the `rows x columns` elements.
        unsafe {
            let (source, target) =
                (from.start.offset(row * from.row_stride), to.start.offset(row * to.row_stride));
            match (from.column_stride, to.column_stride) {
                (1, 1) if columns == 8 => target.copy_from_nonoverlapping(source, 8),
                (1, 1) if columns == 16 => target.copy_from_nonoverlapping(source, 16),
                (1, 1) if columns == 32 => target.copy_from_nonoverlapping(source, 32),
                (1, 1) if columns == 64 => target.copy_from_nonoverlapping(source, 64),
                (1, 1) => target.copy_from_nonoverlapping(source, columns),
                (0, 1) => std::slice::from_raw_parts_mut(target, columns).fill(*source),
                (a, b) => (0..columns as isize).for_each(|j| *target.offset(j * b) = *source.offset(j * a)),
            }
        }
    }
}
