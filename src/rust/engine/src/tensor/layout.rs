//! Where each element of a tensor lies in a flat buffer.

use std::hash::{Hash, Hasher};
use std::ops::Range;

use smallvec::{SmallVec, smallvec};

/// A number for each axis. Planning makes and drops thousands of these, so the usual ranks take no allocation.
pub type Axes<T = usize> = SmallVec<[T; 4]>;

/// The element at `index` lies at `offset + sum(index * strides)`, counted in elements.
#[derive(Debug, Eq)]
pub struct Layout {
    pub shape: Axes,
    pub strides: Axes<isize>,
    pub offset: isize,
}

/// A derived one would copy a number at a time.
impl Clone for Layout {
    fn clone(&self) -> Self {
        Self {
            shape: Axes::from_slice(&self.shape),
            strides: Axes::from_slice(&self.strides),
            offset: self.offset,
        }
    }
}

/// The stride of an axis of size 1 means nothing, and does not count.
impl PartialEq for Layout {
    fn eq(&self, other: &Self) -> bool {
        self.offset == other.offset && self.shape == other.shape && self.moving_axes().eq(other.moving_axes())
    }
}

impl Hash for Layout {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.offset.hash(state);
        self.moving_axes().for_each(|axis| axis.hash(state));
    }
}

impl Layout {
    /// Row-major.
    pub fn dense(shape: &[usize]) -> Self {
        Self::packed(shape, 0..shape.len())
    }

    /// No gaps, with the axes in memory in `order`, outermost first.
    pub fn packed(shape: &[usize], order: impl DoubleEndedIterator<Item = usize>) -> Self {
        let mut strides: Axes<isize> = smallvec![0; shape.len()];
        let mut stride = 1isize;
        for axis in order.rev() {
            strides[axis] = stride;
            stride = stride.saturating_mul(shape[axis].max(1) as isize);
        }
        Self { shape: Axes::from_slice(shape), strides, offset: 0 }
    }

    pub fn rank(&self) -> usize {
        self.shape.len()
    }

    pub fn len(&self) -> usize {
        self.shape.iter().fold(1, |len: usize, &size| len.saturating_mul(size))
    }

    pub fn is_empty(&self) -> bool {
        self.shape.contains(&0)
    }

    /// Sizes and strides of the axes that have more than one element.
    pub fn moving_axes(&self) -> impl DoubleEndedIterator<Item = (usize, isize)> + '_ {
        self.shape.iter().copied().zip(self.strides.iter().copied()).filter(|&(size, _)| size > 1)
    }

    /// Whether every offset is a multiple of `elements`.
    pub fn is_aligned_to(&self, elements: isize) -> bool {
        self.offset % elements == 0 && self.moving_axes().all(|(_, stride)| stride % elements == 0)
    }

    /// Row-major with no gaps, from any offset.
    pub fn is_dense(&self) -> bool {
        let next = |expected, (size, stride)| (stride == expected).then(|| stride * size as isize);
        self.moving_axes().rev().try_fold(1, next).is_some()
    }

    /// Whether it reaches each element of a buffer of `len` exactly once.
    pub fn covers(&self, len: usize) -> bool {
        self.offset == 0 && self.len() == len && (self.is_dense() || self.permute(&self.order()).is_dense())
    }

    pub fn is_broadcast(&self) -> bool {
        self.moving_axes().any(|(_, stride)| stride == 0)
    }

    /// The number of elements, counting those that a broadcast repeats once.
    pub fn distinct_len(&self) -> usize {
        self.moving_axes().filter(|axis| axis.1 != 0).map(|axis| axis.0).product()
    }

    /// The axes from the longest stride to the shortest.
    pub fn order(&self) -> Axes {
        let mut order: Axes = (0..self.rank()).collect();
        order.sort_by_key(|&axis| std::cmp::Reverse(self.strides[axis].abs()));
        order
    }

    /// The part of the buffer that it reaches.
    pub fn extent(&self) -> Range<isize> {
        self.moving_axes().fold(self.offset..self.offset + 1, |range, (size, stride)| {
            let reach = (size as isize - 1) * stride;
            range.start + reach.min(0)..range.end + reach.max(0)
        })
    }

    /// The offset of the element at a row-major position.
    #[inline]
    pub fn offset_of(&self, mut position: usize) -> isize {
        let mut offset = self.offset;
        for (size, stride) in self.moving_axes().rev() {
            if position < size {
                return offset + position as isize * stride;
            }
            offset += (position % size) as isize * stride;
            position /= size;
        }
        offset
    }

    /// The offset of the element with these indices along the first axes, and 0 along the others.
    #[inline]
    pub fn offset_at<const RANK: usize>(&self, index: [usize; RANK]) -> isize {
        index
            .iter()
            .zip(&self.strides)
            .fold(self.offset, |offset, (&at, stride)| offset + at as isize * stride)
    }

    /// The offsets of all elements, in row-major order.
    pub fn offsets(&self) -> impl Iterator<Item = usize> + '_ {
        let mut index: Axes = smallvec![0; self.rank()];
        let mut next = self.offset;
        (0..self.len()).map(move |_| {
            let offset = next;
            for axis in (0..self.rank()).rev() {
                index[axis] += 1;
                next += self.strides[axis];
                if index[axis] < self.shape[axis] {
                    break;
                }
                next -= self.strides[axis] * self.shape[axis] as isize;
                index[axis] = 0;
            }
            offset as usize
        })
    }

    /// The listed axes, in that order. Those left out stay at index 0.
    pub fn permute(&self, axes: &[usize]) -> Self {
        Self {
            shape: axes.iter().map(|&axis| self.shape[axis]).collect(),
            strides: axes.iter().map(|&axis| self.strides[axis]).collect(),
            offset: self.offset,
        }
    }

    /// A run of the axes. The others stay at index 0.
    pub fn axes(&self, range: Range<usize>) -> Self {
        let strides = Axes::from_slice(&self.strides[range.clone()]);
        Self { shape: Axes::from_slice(&self.shape[range]), strides, offset: self.offset }
    }

    /// `len` indices along `axis`, from `start`, `step` apart.
    pub fn slice(&self, axis: usize, start: usize, len: usize, step: isize) -> Self {
        let mut part = self.clone();
        part.shape[axis] = len;
        part.offset += if len > 0 { start as isize * self.strides[axis] } else { 0 };
        part.strides[axis] *= if len > 1 { step } else { 1 };
        part
    }

    pub fn insert_axis(&self, axis: usize, size: usize, stride: isize) -> Self {
        let mut wider = self.clone();
        wider.shape.insert(axis, size);
        wider.strides.insert(axis, stride);
        wider
    }

    /// NumPy's broadcasting, in one direction.
    pub fn broadcast(&self, shape: &[usize]) -> Option<Self> {
        let added = shape.len().checked_sub(self.rank())?;
        let mut strides: Axes<isize> = smallvec![0; shape.len()];
        for (axis, &size) in self.shape.iter().enumerate() {
            if size == shape[added + axis] {
                strides[added + axis] = self.strides[axis];
            } else if size != 1 {
                return None;
            }
        }
        Some(Self { shape: Axes::from_slice(shape), strides, offset: self.offset })
    }

    /// The same elements in the same row-major order under another shape, if strides can express it.
    pub fn reshape(&self, shape: &[usize]) -> Option<Self> {
        if self.is_empty() {
            return Some(Self::dense(shape));
        }
        let mut merged = [self.clone()];
        coalesce(&mut merged);
        let mut runs = merged[0].moving_axes().rev();
        let mut left = 1;
        let mut stride = 1;
        let mut strides: Axes<isize> = smallvec![0; shape.len()];
        for (axis, &size) in shape.iter().enumerate().rev() {
            if left == 1 && size > 1 {
                (left, stride) = runs.next()?;
            }
            if left % size != 0 {
                return None;
            }
            strides[axis] = stride;
            left /= size;
            stride *= size as isize;
        }
        Some(Self { shape: Axes::from_slice(shape), strides, offset: self.offset })
    }
}

/// Gives layouts of one shape the fewest axes that keep their row-major order: axes of size 1 go, and
/// neighbours merge where every layout allows it.
pub fn coalesce(layouts: &mut [Layout]) {
    let mut kept = 0;
    for axis in 0..layouts[0].rank() {
        let size = layouts[0].shape[axis];
        if size == 1 {
            continue;
        }
        let merges =
            kept > 0 && layouts.iter().all(|l| l.strides[kept - 1] == l.strides[axis] * size as isize);
        kept += usize::from(!merges);
        for layout in layouts.iter_mut() {
            layout.shape[kept - 1] = if merges { layout.shape[kept - 1] * size } else { size };
            layout.strides[kept - 1] = layout.strides[axis];
        }
    }
    for layout in layouts {
        layout.shape.truncate(kept);
        layout.strides.truncate(kept);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reshape_is_a_view_only_where_strides_allow() {
        let channels_last = Layout::packed(&[2, 3, 4, 5], [0, 2, 3, 1].into_iter());
        assert_eq!(channels_last.reshape(&[2, 3, 20]).unwrap().strides[..], [60, 1, 3]);
        assert_eq!(channels_last.reshape(&[2, 3, 2, 10]).unwrap().strides[..], [60, 1, 30, 3]);
        assert_eq!(channels_last.reshape(&[2, 60]), None);
    }

    #[test]
    fn a_reversed_slice_reaches_backwards() {
        let layout = Layout::dense(&[2, 5]).slice(1, 4, 3, -2);
        assert_eq!(layout.offsets().collect::<Vec<_>>(), [4, 2, 0, 9, 7, 5]);
        assert_eq!((layout.extent(), layout.offset_of(4)), (0..10, 7));
    }
}
