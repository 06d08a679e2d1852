//! How wide a buffer's elements are in memory.

use crate::tensor::Lane;

/// The form of an element in memory. Loads widen it to its lane, and stores narrow it.
///
/// Lowering and the passes make only [`Storage::Lane`]. A back end may narrow the buffers that no other program sees.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Storage {
    /// As wide as the lane.
    #[default]
    Lane,
    F16,
    BF16,
    U8,
    I8,
}

impl Storage {
    /// Bytes an element.
    pub fn size(self, lane: Lane) -> usize {
        match self {
            Self::Lane => lane.size(),
            Self::F16 | Self::BF16 => 2,
            Self::U8 | Self::I8 => 1,
        }
    }
}
