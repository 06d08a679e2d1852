//! Strided memory, and copies of a rectangle between it and a dense block.

/// Rows of adjacent 32-bit words, `stride` apart.
#[derive(Clone, Copy)]
pub struct Rows {
    pub start: *mut f32,
    pub stride: isize,
}

impl Rows {
    pub fn new(start: *const f32, stride: usize) -> Self {
        Self { start: start.cast_mut(), stride: stride as isize }
    }

    #[inline(always)]
    pub fn at(self, row: usize, column: usize) -> *mut f32 {
        self.start.wrapping_offset(row as isize * self.stride).wrapping_add(column)
    }

    #[inline(always)]
    pub fn below(self, rows: usize) -> Self {
        Self { start: self.at(rows, 0), ..self }
    }
}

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

    /// The strides stay, and count the new elements.
    pub fn cast<U>(self) -> Strided<U> {
        Strided { start: self.start.cast(), row_stride: self.row_stride, column_stride: self.column_stride }
    }

    fn transposed(self) -> Self {
        Self { start: self.start, row_stride: self.column_stride, column_stride: self.row_stride }
    }
}

/// # Safety
/// Both sides are valid for `rows x columns` elements, and do not overlap.
#[inline(always)]
pub unsafe fn copy<T: Copy>(mut from: Strided<T>, mut to: Strided<T>, mut rows: usize, mut columns: usize) {
    if [from, to].iter().all(|side| (side.row_stride, side.column_stride) == (columns as isize, 1)) {
        (rows, columns) = (1, rows * columns);
    }
    if size_of::<T>() == 4 && rows >= 4 && columns >= 4 {
        // SAFETY: the same elements are copied, as words.
        unsafe {
            match (from.row_stride, from.column_stride, to.row_stride, to.column_stride) {
                (1, 2.., _, 1) => return transpose(from.cast(), to.cast(), rows, columns),
                (_, 1, 1, 2..) => {
                    return transpose(from.transposed().cast(), to.transposed().cast(), columns, rows);
                }
                _ => {}
            }
        }
    }
    // The inner loop goes along the rows instead if they are far more, or closer together in memory.
    let row_reach = from.row_stride.abs().max(to.row_stride.abs());
    let column_reach = from.column_stride.abs().max(to.column_stride.abs());
    if (columns < 8 && rows > columns) || (rows >= 8 && row_reach < column_reach) {
        from = from.transposed();
        to = to.transposed();
        std::mem::swap(&mut rows, &mut columns);
    }
    for row in 0..rows as isize {
        // SAFETY: every access is to one of the `rows x columns` elements.
        unsafe {
            let source = from.start.offset(row * from.row_stride);
            let target = to.start.offset(row * to.row_stride);
            match (from.column_stride, to.column_stride) {
                (1, 1) => copy_adjacent(source, target, columns),
                (0, 1) => std::slice::from_raw_parts_mut(target, columns).fill(*source),
                (a, b) => (0..columns as isize).for_each(|j| *target.offset(j * b) = *source.offset(j * a)),
            }
        }
    }
}

/// A short copy is cheaper with a length that is known, or in chunks that overlap at the end, than by a call.
#[inline(always)]
unsafe fn copy_adjacent<T: Copy>(from: *const T, to: *mut T, len: usize) {
    // SAFETY: passed on from the caller.
    unsafe {
        match len {
            8 => to.copy_from_nonoverlapping(from, 8),
            16 => to.copy_from_nonoverlapping(from, 16),
            32 => to.copy_from_nonoverlapping(from, 32),
            64 => to.copy_from_nonoverlapping(from, 64),
            9..128 => {
                for chunk in 0..len.div_ceil(8) {
                    let at = (8 * chunk).min(len - 8);
                    to.add(at).copy_from_nonoverlapping(from.add(at), 8);
                }
            }
            _ => to.copy_from_nonoverlapping(from, len),
        }
    }
}

/// A copy from adjacent rows to adjacent columns, in squares of four. The last squares overlap the others.
#[inline(never)]
unsafe fn transpose(from: Strided<f32>, to: Strided<f32>, rows: usize, columns: usize) {
    let starts = |len: usize| (0..len.div_ceil(4)).map(move |square| (4 * square).min(len - 4) as isize);
    for column in starts(columns) {
        for row in starts(rows) {
            // SAFETY: the square is within the `rows x columns` elements.
            unsafe {
                let load = |j| {
                    from.start
                        .offset(row + (column + j) * from.column_stride)
                        .cast::<[f32; 4]>()
                        .read_unaligned()
                };
                for (i, line) in (0..).zip(turned([load(0), load(1), load(2), load(3)])) {
                    to.start
                        .offset((row + i) * to.row_stride + column)
                        .cast::<[f32; 4]>()
                        .write_unaligned(line);
                }
            }
        }
    }
}

#[inline(always)]
fn turned(square: [[f32; 4]; 4]) -> [[f32; 4]; 4] {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 processor has SSE.
    unsafe {
        let [mut a, mut b, mut c, mut d] = bytemuck::cast(square);
        std::arch::x86_64::_MM_TRANSPOSE4_PS(&mut a, &mut b, &mut c, &mut d);
        bytemuck::cast([a, b, c, d])
    }
    #[cfg(not(target_arch = "x86_64"))]
    std::array::from_fn(|i| square.map(|line| line[i]))
}
