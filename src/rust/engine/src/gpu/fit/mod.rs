//! Changes a program to suit a device, before any kernel is chosen.

pub mod split;
pub mod storage;
