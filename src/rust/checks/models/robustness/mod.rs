//! Damaged files, and models that ask for too much.

mod extremes;
mod limits;
mod loading;
mod mutants;
