//! How wide a buffer's elements are in memory.

use crate::tensor::ComputeType;

/// The form of an element in memory. Loads widen it to its compute type, and stores narrow it.
///
/// Lowering and the passes make only [`Storage::Full`]. A back end may narrow the buffers that no other program sees.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Storage {
    /// As wide as the compute type.
    #[default]
    Full,
    F16,
    BF16,
    U8,
    I8,
}

impl Storage {
    /// Bytes an element.
    pub fn size(self, compute_type: ComputeType) -> usize {
        match self {
            Self::Full => compute_type.size(),
            Self::F16 | Self::BF16 => 2,
            Self::U8 | Self::I8 => 1,
        }
    }
}
