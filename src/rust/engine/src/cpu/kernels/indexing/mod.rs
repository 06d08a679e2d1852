//! Kernels whose data says where they read or write.

pub mod append;
pub mod gather;
pub mod scatter;
