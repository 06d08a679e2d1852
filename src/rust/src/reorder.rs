//! Between R's column-major arrays and the engine's row-major tensors, converting elements on the way.

use engine::Result;
use engine::cpu::Pool;
use engine::interrupt::skipping_tasks;
use engine::tensor::Layout;

/// The side of a square that is turned while its cache lines, on both sides, are at hand.
const SIDE: usize = 16;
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
    let (task_rows, across) = ((TASK / columns).max(1).next_multiple_of(SIDE), columns.div_ceil(TASK));
    pool.run(rows.div_ceil(task_rows) * across, &|task| {
        let (top, left) = (task / across * task_rows, task % across * TASK);
        for first in (top..rows.min(top + task_rows)).step_by(SIDE) {
            let starts: [isize; SIDE] =
                std::array::from_fn(|row| starts.offset_of((first + row).min(rows - 1)));
            for column in (left..columns.min(left + TASK)).step_by(SIDE) {
                for (row, start) in (first..rows).zip(starts) {
                    for column in column..columns.min(column + SIDE) {
                        // SAFETY: the result has `rows x columns` elements, and this one is the task's own.
                        unsafe { *target.0.offset(start).add(column) = get(row + column * rows) };
                    }
                }
            }
        }
    });
}
