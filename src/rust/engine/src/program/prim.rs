//! The primitives: the only operations that have kernels.

use std::ops::Range;
use std::sync::Arc;

use super::{Binary, Cell, Expr, RegionWindow};
use crate::tensor::{DType, Scalar};

/// Each variant gives the shapes of its inputs and output. `..` stands for any number of axes.
#[derive(Clone, Debug, PartialEq)]
pub enum Prim {
    /// No inputs: the epilogue alone.
    Map,
    /// `[kept.., reduced..]` to `[kept..]`.
    Reduce(Reduction),
    /// `[.., n]` to the same, a row at a time.
    Rows(RowOp),
    /// `[batch.., m, k]` and `[batch.., k, n]` to `[batch.., m, n]`.
    ///
    /// For the CPU, two sides of bytes may be followed by their zero points, a scalar and `[n]`, which are taken from
    /// them first. The same goes for `Conv`, whose padding then stands for 0.
    MatMul,
    /// The same, where each left row is first divided by `sqrt(mean(x * x) + epsilon)` and multiplied by a third input
    /// `[k]`. Only the Vulkan back end makes one.
    NormedMatMul { epsilon: f32 },
    /// Weights `[outer.., n, k, groups]`, an int32 `[outer.., n]` that picks one of those groups, and rows
    /// `[outer.., n, k]`, to their dot products `[outer.., n]`. The weights stand still along `outer`, and the others
    /// along `n`. A row's elements are adjacent.
    GroupedMatMul,
    /// `softmax(score(queries x keys, masks)) x values`, from queries `[batch.., m, d]`, keys `[batch.., d, n]`,
    /// values `[batch.., n, e]` and any masks `[batch.., m, n]`, which are the formula's operands, to
    /// `[batch.., m, e]`.
    ///
    /// With `has_spans`, two int32 inputs `[batch.., m, 1]` come last: the first key that each query sees, and the
    /// end of those keys. Neither falls from one query to the next. A key that no query of its batch sees is never
    /// read, so it may hold anything.
    Attention { score: Expr, blind: Blind, has_spans: bool },
    /// `[batch, space.., channels]`, with the channels adjacent in memory, and
    /// `[groups, taps.., channels / groups, filters / groups]` to `[batch, space.., filters]`.
    Conv(Vec<WindowAxis>),
    /// Data `[batch, rows, columns, groups, depth]` and weights `[taps, taps, filters, depth]`, with any strides, to
    /// `[batch, rows, columns, filters]`. Two labels `[batch, rows, columns, depth]` may follow, and then a product
    /// counts only where they are equal. The first goes with the data, and the second as [`RegionWindow::label_at`]
    /// says.
    RegionConv(RegionWindow),
    /// `[batch, space.., channels]`, with the channels adjacent, to the same. Padding takes no part.
    Pool(Reduction, Vec<WindowAxis>),
    /// Data `[outer.., indexed..]`, and an index `[outer..]` for each indexed axis, to `[outer..]`.
    /// A negative index counts from the end, and one out of range is an error.
    Gather,
    /// Updates `[outer..]`, and an index `[outer..]` for each indexed axis, into `[outer.., indexed..]`,
    /// in row-major order. An update replaces the element, or is combined with it. There is no epilogue.
    Scatter(Option<Binary>),
    /// A map into a cache, whose memory the run is given and which keeps what else it holds. Each element lands
    /// further on than the output says, by `stride` times its one input, an int32 that is held between 0 and `most`.
    /// That input is the same along the last axis. The Vulkan back end may add two more, and then copies the first
    /// of them into the second, a cache of the same layout, in the same way, rounded to that cache's type.
    Append { stride: usize, most: usize },
    /// Inputs `[turns, groups, rows, gates, units]`, weights `[groups, gates, units, units]`, initial states
    /// `[states, groups, rows, units]` and parameters `[any, groups, units]`, to the states after each turn,
    /// `[turns, states, groups, rows, units]`. Units are adjacent in all but the weights. Flags `[turns, groups, rows]`
    /// may follow, and a row keeps its states where they are false. There is no epilogue.
    Recurrent(Arc<Cell>),
}

/// What attention gives for a query whose scores are all minus infinity, or which sees no key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Blind {
    /// As a softmax does.
    Nan,
    Zero,
    /// So does a query with a NaN among its scores.
    ZeroLikeNan,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reduction {
    Sum,
    Product,
    Max,
    Min,
    /// The row-major position of the first greatest element, as int32. NaN is greatest.
    ArgMax,
    ArgMin,
}

impl Reduction {
    /// How two values become one.
    pub fn combiner(self) -> Binary {
        match self {
            Self::Sum => Binary::Add,
            Self::Product => Binary::Mul,
            Self::Max | Self::ArgMax => Binary::Max,
            Self::Min | Self::ArgMin => Binary::Min,
        }
    }

    pub fn gives_position(self) -> bool {
        matches!(self, Self::ArgMax | Self::ArgMin)
    }

    /// The value that changes no other.
    pub fn identity(self, dtype: DType) -> Scalar {
        match self {
            Self::Sum => Scalar::Int(0).convert(dtype.compute_type()),
            Self::Product => Scalar::Int(1).convert(dtype.compute_type()),
            Self::Max | Self::ArgMax => dtype.extremes().0,
            Self::Min | Self::ArgMin => dtype.extremes().1,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RowOp {
    Softmax,
    LogSoftmax,
    /// `d / sqrt(mean(d * d) + epsilon)`, where `d` is `x - mean(x)` if `center`, else `x`.
    Normalize {
        epsilon: f32,
        center: bool,
    },
    /// The running reduction, which includes each element itself.
    Scan(Reduction),
}

/// Tap `t` of output position `p` reads input position `p * stride + t * dilation - before`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct WindowAxis {
    pub taps: usize,
    pub stride: usize,
    pub dilation: usize,
    /// Padding, or a crop where it is negative.
    pub before: isize,
}

impl WindowAxis {
    #[inline]
    pub fn position(self, output: usize, tap: usize) -> isize {
        (output * self.stride + tap * self.dilation) as isize - self.before
    }

    /// The taps from the first to the last that any of `outputs` windows has inside an input of `size`. If none has
    /// any, it is one that is padding.
    pub fn reaching_taps(self, size: usize, outputs: usize) -> Range<usize> {
        let first = (0..self.taps).find(|&tap| self.position(outputs - 1, tap) >= 0).unwrap_or(0);
        let last = (first..self.taps).rfind(|&tap| self.position(0, tap) < size as isize).unwrap_or(first);
        first..last + 1
    }

    /// Whether any of `outputs` windows reaches outside an input of `size`.
    pub fn is_padded(self, size: usize, outputs: usize) -> bool {
        self.before > 0 || self.position(outputs - 1, self.taps - 1) >= size as isize
    }
}
