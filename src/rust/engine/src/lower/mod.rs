//! What operators are written with: symbolic values, and a builder that turns work on them into steps.

mod affine;
mod attention;
mod branches;
mod builder;
mod bytes;
mod cache;
mod compute;
mod grouped;
mod movement;
mod recurrence;
mod region;
mod repeat;
mod term;
mod unrolled;
mod value;

pub use affine::Span;
pub use builder::{Builder, HostCall, Runner};
pub use cache::Opening;
pub use movement::broadcast_shapes;
pub use recurrence::{Operands, Recurrence, phase};
pub use region::Convolution;
pub use repeat::{ENDLESS, Loop, LoopEnd, TurnEnd, TurnStart};
pub use term::Term;
pub use value::{Item, Value};
