//! Between R's column-major arrays and the engine's row-major tensors, converting elements on the way.

use std::mem::MaybeUninit;
use std::ops::Range;

use engine::Result;
use engine::cpu::prefetch;
use engine::interrupt::skipping_tasks;
use engine::tensor::Layout;
use engine::threads::Pool;

/// The rows and columns of the result that are turned at once, in the first-level cache.
const TALL: usize = 32;
const WIDE: usize = 64;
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
    // SAFETY: `fill` asks only for indices that `to` has.
    let get = |index: usize| f(unsafe { from.get_unchecked(index) });
    let expect = |first: usize| prefetch_run(from.as_ptr().wrapping_add(first), TALL);
    fill(to, shape, pool, Source { get, expect })
}

/// As `convert`, where `get` gives the converted element at an index of the source.
pub fn reorder<B: Send>(
    to: &mut [B],
    shape: &[usize],
    pool: &Pool,
    get: impl Fn(usize) -> B + Sync,
) -> Result<()> {
    fill(to, shape, pool, Source { get, expect: |_| () })
}

struct Source<Get, Expect> {
    get: Get,
    /// It is told of each run of `TALL` elements a while before they are read.
    expect: Expect,
}

fn fill<B: Send>(
    to: &mut [B],
    shape: &[usize],
    pool: &Pool,
    source: Source<impl Fn(usize) -> B + Sync, impl Fn(usize) + Sync>,
) -> Result<()> {
    let shape: Vec<usize> = shape.iter().copied().filter(|&size| size != 1).collect();
    skipping_tasks(|| {
        if shape.len() < 2 || to.is_empty() {
            pool.for_chunks(to, TASK, |task, chunk| {
                chunk.iter_mut().enumerate().for_each(|(at, to)| *to = (source.get)(task * TASK + at));
            });
        } else {
            turn(to, &shape, pool, &source);
        }
        Ok(())
    })
}

/// The first axes are rows, which are neighbours in the source, and the others columns, which are so in the result.
fn turn<B: Send>(
    to: &mut [B],
    shape: &[usize],
    pool: &Pool,
    source: &Source<impl Fn(usize) -> B + Sync, impl Fn(usize) + Sync>,
) {
    assert_eq!(to.len(), shape.iter().product::<usize>());
    let rank = shape.len();
    let len_of = |axes: &[usize]| axes.iter().product::<usize>();
    let tile_len = |&split: &usize| len_of(&shape[..split]).min(TALL) * len_of(&shape[split..]).min(WIDE);
    let split = (1..rank).max_by_key(tile_len).unwrap_or(1);
    let row_starts = Layout::dense(shape).permute(&(0..split).rev().collect::<Vec<_>>());
    let column_starts = Layout::packed(shape, (0..rank).rev()).axes(split..rank);
    let rows = row_starts.len();
    let columns = column_starts.len();

    let target = &Target(to.as_mut_ptr());
    let task_rows = (TASK / columns).max(1).next_multiple_of(TALL);
    let task_columns = (TASK / rows.min(TALL)).next_multiple_of(WIDE);
    let across = columns.div_ceil(task_columns);
    pool.run(rows.div_ceil(task_rows) * across, &|task| {
        let top = task / across * task_rows;
        let left = task % across * task_columns;
        let row_offsets = offsets(&row_starts, top..rows.min(top + task_rows));
        let column_offsets = offsets(&column_starts, left..columns.min(left + task_columns));
        for (row, targets) in (top..).step_by(TALL).zip(row_offsets.chunks(TALL)) {
            for (column, sources) in (left..).step_by(WIDE).zip(column_offsets.chunks(WIDE)) {
                let read = |index: usize| (source.get)(row + index);
                // The next tile is to the right of this one, or else at the start of the rows below.
                let after = &column_offsets[column - left + sources.len()..];
                let (next_row, next) =
                    if after.is_empty() { (row + TALL, &column_offsets[..]) } else { (row, after) };
                let expect = |along: usize| {
                    next.get(along).into_iter().for_each(|start| (source.expect)(next_row + start))
                };
                // SAFETY: the result has `rows x columns` elements, and these are the task's own.
                unsafe { turn_tile(target.0.add(column), targets, sources, Source { get: read, expect }) };
            }
        }
    });
}

/// Those of some neighbouring elements of a layout, with few divisions.
fn offsets(layout: &Layout, elements: Range<usize>) -> Vec<usize> {
    let run = layout.shape[layout.rank() - 1];
    let stride = layout.strides[layout.rank() - 1] as usize;
    let mut offsets = Vec::with_capacity(elements.len());
    while offsets.len() < elements.len() {
        let next = elements.start + offsets.len();
        let start = layout.offset_of(next) as usize;
        offsets.extend((0..(run - next % run).min(elements.end - next)).map(|step| start + step * stride));
    }
    offsets
}

/// Reads a run at each of the `starts`, and writes one at each of the `targets`. They pass through a buffer, so that
/// both sides are walked in order: lines that are a power of two apart share a set of the cache, and would evict each
/// other.
#[inline(always)]
unsafe fn turn_tile<B>(
    to: *mut B,
    targets: &[usize],
    starts: &[usize],
    source: Source<impl Fn(usize) -> B, impl Fn(usize)>,
) {
    let mut tile = [const { [const { MaybeUninit::<B>::uninit() }; TALL + 8] }; WIDE];
    for (along, (column, &start)) in tile.iter_mut().zip(starts).enumerate() {
        (source.expect)(along);
        for (down, element) in column[..targets.len()].iter_mut().enumerate() {
            element.write((source.get)(start + down));
        }
    }
    for (down, &target) in targets.iter().enumerate().take(TALL) {
        // What follows this run is written soon, and is seldom in the cache.
        prefetch_run(to.wrapping_add(target + WIDE), WIDE);
        for (along, column) in tile[..starts.len()].iter().enumerate() {
            // SAFETY: the element was written above, and is read once. The caller vouches for the place.
            unsafe { *to.add(target + along) = column[down].assume_init_read() };
        }
    }
}

#[inline(always)]
fn prefetch_run<T>(start: *const T, len: usize) {
    for line in 0..(len * size_of::<T>()).div_ceil(64) {
        prefetch(start.wrapping_byte_add(64 * line).cast());
    }
}
