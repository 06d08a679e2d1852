//! The inner loops of products, which keep their sums in registers: `tile` for float32 and int16, and `multiplier` for
//! bytes and bfloat16.

pub mod multiplier;
pub mod tile;
