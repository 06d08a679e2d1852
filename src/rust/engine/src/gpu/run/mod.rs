//! Runs a plan: `prepared` makes its launches and pipelines, `binder` gives them memory, `script` puts them in order,
//! and `executable` replays them.

mod backend;
mod binder;
mod deferred;
mod executable;
mod feedback;
mod loans;
mod pace;
mod ports;
mod prepared;
mod repeat;
mod resident;
mod script;
mod transfer;

pub(crate) use backend::Gpu;
pub use backend::{DeviceMemory, Statistics};
