//! Between R's column-major arrays and the engine's row-major tensors, converting elements on the way.

use engine::cpu::Pool;
use engine::tensor::Layout;

/// Rows of the result that are filled together, so that each cache line of the source is read once.
const BAND: usize = 16;
/// Elements in a task.
const TASK: usize = 16 * 1024;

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
    let source = Layout::packed(&shape, (0..shape.len()).rev());
    let (rows, stride) = (source.axes(0..shape.len() - 1), from.len() / columns);
    let task_rows = (TASK / columns).max(1).next_multiple_of(BAND);
    pool.for_chunks(to, task_rows * columns, |task, chunk| {
        for (band, to) in chunk.chunks_mut(BAND * columns).enumerate() {
            let first = task * task_rows + band * BAND;
            let starts: [usize; BAND] =
                std::array::from_fn(|row| rows.offset_of((first + row).min(stride - 1)) as usize);
            for column in (0..columns).step_by(BAND) {
                for (row, start) in to.chunks_mut(columns).zip(starts) {
                    let sources = from[start + column * stride..].iter().step_by(stride);
                    row[column..].iter_mut().take(BAND).zip(sources).for_each(|(to, from)| *to = f(from));
                }
            }
        }
    });
}
