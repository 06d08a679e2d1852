//! Between R's column-major arrays and the engine's row-major tensors, converting elements on the way.

use std::mem::MaybeUninit;

use engine::Result;
use engine::cpu::Pool;
use engine::interrupt::skipping_tasks;
use engine::tensor::Layout;

/// The rows and columns of the result that are turned at once, in the first-level cache.
const TALL: usize = 128;
const WIDE: usize = 16;
/// Elements in a task.
const TASK: usize = 16 * 1024;

/// The result, of which each task fills a part of its own.
struct Target<B>(*mut B);

// SAFETY: no two tasks write the same element.
unsafe impl<B: Send> Sync for Target<B> {}

/// Fills `to` with `from` converted. `to` is row-major over `shape` and `from` is column-major, unless `shape`
/// is empty and both have one order. With the shape reversed, it goes from row-major to column-major.
pub fn convert<A: Sync, B: Send>(
    from: &[A],
    to: &mut [B],
    shape: &[usize],
    pool: &Pool,
    f: impl Fn(&A) -> B + Sync,
) -> Result<()> {
    assert_eq!(from.len(), to.len());
    // SAFETY: `reorder` asks only for indices that `to` has.
    reorder(to, shape, pool, |index| f(unsafe { from.get_unchecked(index) }))
}

/// As `convert`, where `get` gives the converted element at an index of the source.
pub fn reorder<B: Send>(
    to: &mut [B],
    shape: &[usize],
    pool: &Pool,
    get: impl Fn(usize) -> B + Sync,
) -> Result<()> {
    let shape: Vec<usize> = shape.iter().copied().filter(|&size| size != 1).collect();
    skipping_tasks(|| {
        if shape.len() < 2 || to.is_empty() {
            pool.for_chunks(to, TASK, |task, chunk| {
                chunk.iter_mut().enumerate().for_each(|(at, to)| *to = get(task * TASK + at));
            });
        } else {
            turn(to, &shape, pool, &get);
        }
        Ok(())
    })
}

fn turn<B: Send>(to: &mut [B], shape: &[usize], pool: &Pool, get: &(impl Fn(usize) -> B + Sync)) {
    assert_eq!(to.len(), shape.iter().product::<usize>());
    // The rows of the result, in the order that makes them neighbours in the source.
    let starts = Layout::dense(shape).permute(&Vec::from_iter((0..shape.len() - 1).rev()));
    let (rows, columns, target) = (starts.len(), shape[shape.len() - 1], &Target(to.as_mut_ptr()));
    let task_rows = (TASK / columns).max(1).next_multiple_of(TALL);
    let task_columns = (TASK / rows.min(TALL)).next_multiple_of(WIDE);
    let across = columns.div_ceil(task_columns);
    pool.run(rows.div_ceil(task_rows) * across, &|task| {
        let (top, left) = (task / across * task_rows, task % across * task_columns);
        let (bottom, right) = (rows.min(top + task_rows), columns.min(left + task_columns));
        let mut offsets = [0; TALL];
        for row in (top..bottom).step_by(TALL) {
            let offsets = &mut offsets[..TALL.min(bottom - row)];
            offsets.iter_mut().zip(row..).for_each(|(offset, row)| *offset = starts.offset_of(row));
            for column in (left..right).step_by(WIDE) {
                let read = |down: usize, along: usize| get(row + down + (column + along) * rows);
                // SAFETY: the result has `rows x columns` elements, and these are the task's own.
                unsafe { turn_tile(target.0.add(column), offsets, WIDE.min(right - column), read) };
            }
        }
    });
}

/// Writes `width` elements at each of the `offsets`. They pass through a buffer, so that both sides are walked in
/// order: lines of a matrix that are a power of two apart share a set of the cache, and would evict each other.
#[inline(always)]
unsafe fn turn_tile<B>(to: *mut B, offsets: &[isize], width: usize, read: impl Fn(usize, usize) -> B) {
    let mut tile = [const { [const { MaybeUninit::<B>::uninit() }; TALL + 8] }; WIDE];
    for (along, column) in tile[..width].iter_mut().enumerate() {
        for (down, element) in column[..offsets.len()].iter_mut().enumerate() {
            element.write(read(down, along));
        }
    }
    for (down, &offset) in offsets.iter().enumerate() {
        for (along, column) in tile[..width].iter().enumerate() {
            // SAFETY: the element was written above, and is read once. The caller vouches for the place.
            unsafe { *to.offset(offset).add(along) = column[down].assume_init_read() };
        }
    }
}
