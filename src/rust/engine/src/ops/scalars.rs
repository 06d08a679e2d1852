//! Inputs that are one number, which an operator needs while it is lowered.

use super::prelude::*;
use crate::tensor::{MAX_ELEMENTS, Scalar};

/// The one number in `value`, read on the host.
pub(super) fn read_number(b: &mut Builder, value: &Value, what: &str) -> Result<Scalar> {
    ensure!(value.len() == 1 && value.dtype() != DType::Str, Model, "its {what} is not one number");
    Ok(b.read(value)?.get(0))
}

pub(super) fn read_size(b: &mut Builder, value: &Value, what: &str) -> Result<usize> {
    let size = read_number(b, value, what)?.to_f64();
    ensure!((0.0..=MAX_ELEMENTS as f64).contains(&size), Model, "its {what} is {size}, which is not a size");
    Ok(size as usize)
}
