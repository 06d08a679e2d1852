//! The families of kernels. `runner/choice.rs` picks one for each step.

pub mod attention;
pub mod indexing;
pub mod map;
pub mod narrow;
pub mod product;
pub mod recurrent;
pub mod reduce;
pub mod reference;
pub mod region;
pub mod sliding;
