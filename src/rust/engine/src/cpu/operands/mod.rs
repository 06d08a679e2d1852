//! How kernels of several families find their operands.

pub mod packed;
pub mod windows;

use std::sync::Arc;

use packed::Weights;

use super::microkernels::multiplier::Multiplier;
use super::simd::Simd;
use crate::plan::WeightCache;
use crate::tensor::Block;
use crate::threads::Pool;

/// What a model's kernels share.
pub struct Resources {
    pub pool: Arc<Pool>,
    pub simd: Simd,
    pub weights: WeightCache<Weights>,
    pub strip_weights: WeightCache<Block>,
    pub narrow_weights: WeightCache<Block>,
    /// Where products may be, and are faster, in bfloat16.
    pub bf16: Option<&'static Multiplier>,
}

impl Resources {
    pub fn new(pool: Arc<Pool>, simd: Simd) -> Self {
        Self {
            pool,
            simd,
            weights: WeightCache::default(),
            strip_weights: WeightCache::default(),
            narrow_weights: WeightCache::default(),
            bf16: None,
        }
    }
}
