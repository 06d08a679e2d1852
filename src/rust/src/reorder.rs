//! Between R's column-major arrays and the engine's row-major tensors, converting elements on the way.

use engine::cpu::Pool;
use engine::tensor::Layout;

/// The side of a square that is turned while its cache lines, on both sides, are at hand.
const SIDE: usize = 16;
/// Elements in a task.
const TASK: usize = 16 * 1024;

/// The result, of which each task fills rows of its own.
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
) {
    let shape: Vec<usize> = shape.iter().copied().filter(|&size| size != 1).collect();
    let (&[_, .., columns], false) = (&shape[..], from.is_empty()) else {
        return pool.for_chunks(to, TASK, |task, chunk| {
            chunk.iter_mut().zip(&from[task * TASK..]).for_each(|(to, from)| *to = f(from));
        });
    };
    assert!(from.len() == to.len() && to.len() == shape.iter().product::<usize>());
    // The rows of the result, in the order that makes them neighbours in the source.
    let starts = Layout::dense(&shape).permute(&Vec::from_iter((0..shape.len() - 1).rev()));
    let (rows, target) = (from.len() / columns, &Target(to.as_mut_ptr()));
    let task_rows = (TASK / columns).max(1).next_multiple_of(SIDE);
    pool.run(rows.div_ceil(task_rows), &|task| {
        for first in (task * task_rows..rows.min((task + 1) * task_rows)).step_by(SIDE) {
            let starts: [isize; SIDE] =
                std::array::from_fn(|row| starts.offset_of((first + row).min(rows - 1)));
            for column in (0..columns).step_by(SIDE) {
                for (row, start) in (first..rows).zip(starts) {
                    for column in column..columns.min(column + SIDE) {
                        // SAFETY: both sides have `rows x columns` elements, and this row is the task's own.
                        unsafe {
                            *target.0.offset(start).add(column) = f(from.get_unchecked(row + column * rows))
                        };
                    }
                }
            }
        }
    });
}
