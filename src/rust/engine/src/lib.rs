//! Compiles an ONNX graph to a few primitives, and runs them on Vulkan or on the CPU.
//!
//! Data moves through the modules in this order, and each uses only those before it:
//! `threads`, `tensor`, `graph`, `onnx`, `program`, `lower`, `ops`, `passes`, `plan`, `cpu` and `gpu`, `profile`,
//! `session`, `region`.

pub mod cpu;
pub mod error;
pub mod gpu;
pub mod graph;
pub mod interrupt;
mod lower;
pub mod onnx;
pub mod ops;
mod passes;
pub mod plan;
pub mod profile;
mod program;
pub mod region;
pub mod session;
pub mod tensor;
pub mod threads;

pub use error::{Error, ErrorKind, Result};
