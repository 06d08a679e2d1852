//! Composition of layouts: the arithmetic behind reading through a copy that is never made.

use smallvec::SmallVec;

use super::{Axes, Layout, coalesce};

/// Says, for each element that a view reaches, where the matching element of other tensors lies.
///
/// A step walks several tensors together. If one of them covers a buffer, and someone else sees that
/// buffer through `view`, this gives the layouts through which they would see the other tensors.
#[derive(Debug)]
pub struct Remap {
    /// The view's shape, with an axis split wherever it crosses from one axis of the walk to the next.
    pub shape: Axes,
    /// A layout of that shape for each of the other tensors.
    pub layouts: Vec<Layout>,
}

impl Remap {
    /// `cover` and `others` have one shape, and `cover` reaches each element of its buffer once.
    /// There is no answer where the result is not a strided layout.
    pub fn new<'a>(
        view: &Layout,
        cover: &'a Layout,
        others: impl Iterator<Item = &'a Layout>,
    ) -> Option<Self> {
        if view == cover && !view.is_broadcast() {
            return Some(Self { shape: view.shape.clone(), layouts: others.cloned().collect() });
        }
        let order = cover.order();
        let mut walk: SmallVec<[Layout; 4]> =
            std::iter::once(cover).chain(others).map(|l| l.permute(&order)).collect();
        coalesce(&mut walk);
        let (cover, others) = walk.split_first()?;

        let mut pieces = Pieces::new();
        for (&size, &stride) in view.shape.iter().zip(&view.strides).rev() {
            split_axis(size, stride, cover, &mut pieces)?;
        }
        pieces.reverse();

        let origin: Axes<isize> =
            cover.moving_axes().map(|(size, stride)| view.offset / stride % size as isize).collect();
        // The mapping is linear only while no index of the walk carries into its neighbour.
        if !origin
            .iter()
            .enumerate()
            .all(|(axis, &start)| stays_within(&pieces, axis, start, cover.shape[axis]))
        {
            return None;
        }

        let shape: Axes = pieces.iter().map(|piece| piece.size).collect();
        let through = |other: &Layout| Layout {
            shape: shape.clone(),
            strides: pieces.iter().map(|p| p.axis.map_or(0, |axis| p.step * other.strides[axis])).collect(),
            offset: other.offset + origin.iter().zip(&other.strides).map(|(i, s)| i * s).sum::<isize>(),
        };
        Some(Self { layouts: others.iter().map(through).collect(), shape })
    }
}

/// A part of one of the view's axes, which moves `step` at a time along one axis of the walk.
struct Piece {
    size: usize,
    axis: Option<usize>,
    step: isize,
}

type Pieces = SmallVec<[Piece; 8]>;

/// Whether the pieces that move along one axis of the walk, from `start`, reach only indices below its `size`.
fn stays_within(pieces: &[Piece], axis: usize, start: isize, size: usize) -> bool {
    let (mut low, mut high) = (start, start);
    for piece in pieces.iter().filter(|piece| piece.axis == Some(axis)) {
        let reach = (piece.size as isize - 1) * piece.step;
        low += reach.min(0);
        high += reach.max(0);
    }
    low >= 0 && high < size as isize
}

/// Appends the pieces of one axis, innermost first.
fn split_axis(mut size: usize, mut stride: isize, cover: &Layout, pieces: &mut Pieces) -> Option<()> {
    if size == 1 || stride == 0 {
        pieces.push(Piece { size, axis: None, step: 0 });
        return Some(());
    }
    while size > 1 {
        let axis = cover.strides.iter().position(|&unit| unit <= stride.abs())?;
        let step = stride / cover.strides[axis];
        let part = size.min(cover.shape[axis].div_ceil(step.unsigned_abs()));
        if stride % cover.strides[axis] != 0 || part == 1 || !size.is_multiple_of(part) {
            return None;
        }
        pieces.push(Piece { size: part, axis: Some(axis), step });
        size /= part;
        stride *= part as isize;
    }
    Some(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shuffled(shape: &[usize], random: &mut fastrand::Rng) -> Layout {
        let mut order: Vec<usize> = (0..shape.len()).collect();
        random.shuffle(&mut order);
        Layout::packed(shape, order.into_iter())
    }

    #[test]
    fn agrees_with_a_table_of_every_element() {
        let mut random = fastrand::Rng::with_seed(1);
        let shapes: [&[usize]; 6] = [&[24], &[4, 6], &[6, 4], &[2, 3, 4], &[2, 1, 2, 6], &[3, 8]];
        let mut found = 0;
        for _ in 0..5000 {
            let walked = shapes[random.usize(..6)];
            let cover = shuffled(walked, &mut random);
            let other = shuffled(walked, &mut random);
            let mut table = [0; 24];
            cover.offsets().zip(other.offsets()).for_each(|(from, to)| table[from] = to);

            let whole = shuffled(shapes[random.usize(..6)], &mut random);
            let start = random.usize(..whole.shape[0]);
            let step = [1, 1, 2, -1][random.usize(..4)];
            let len = if step > 0 { (whole.shape[0] - start).div_ceil(step as usize) } else { start + 1 };
            let view = whole.slice(0, start, len, step);

            if let Some(remap) = Remap::new(&view, &cover, [&other].into_iter()) {
                assert!(
                    remap.layouts[0].offsets().eq(view.offsets().map(|at| table[at])),
                    "{view:?} {cover:?}"
                );
                found += 1;
            }
        }
        assert!(found > 3000, "only {found} views could be composed");
    }
}
