//! The builder's grouped product, in which each row picks the matrix that multiplies it.

use super::{Builder, Value};
use crate::program::Prim;
use crate::tensor::{DType, checked_len, show};
use crate::{Result, bail, ensure};

impl Builder<'_> {
    /// `[tokens, picks, n]`, from `rows`, which broadcast to `[tokens, picks, k]`, `weights`, `[groups, n, k]`, and
    /// `groups`, `[tokens, picks]`. Only the matrices that are picked are read.
    pub fn grouped_matmul(&mut self, rows: &Value, weights: &Value, groups: &Value) -> Result<Value> {
        let (&[count, columns, depth], &[tokens, picks]) = (weights.shape(), groups.shape()) else {
            bail!(
                Model,
                "it cannot pick from shape {} by shape {}",
                show(weights.shape()),
                show(groups.shape())
            )
        };
        let fits = rows.rank() == 3 && rows.shape()[2] == depth;
        ensure!(fits, Model, "rows of shape {} do not fit weights of depth {depth}", show(rows.shape()));
        let dtype = rows.dtype();
        let fits = dtype.is_float() && dtype.compute_type() == weights.dtype().compute_type();
        ensure!(fits, Model, "it cannot multiply {dtype} by {}", weights.dtype());
        let shape = [tokens, picks, columns];
        if checked_len(&shape)? == 0 || depth == 0 {
            return Value::filled(dtype, &shape, 0);
        }

        // The gather refuses a group that does not exist.
        let groups = self.gather(&Value::iota(DType::I32, count)?, std::slice::from_ref(groups))?;
        let rows = if rows.layout().strides[2] == 1 { rows.clone() } else { self.copy(rows)? };
        let inputs = [
            &weights.move_axis(0, 2).broadcast_to(&[tokens, picks, columns, depth, count])?,
            &groups.unsqueeze(2).broadcast_to(&shape)?,
            &rows.unsqueeze(2).broadcast_to(&[tokens, picks, columns, depth])?,
        ];
        let product = self.apply(Prim::GroupedMatMul, &inputs, Some(&shape))?;
        self.cast_unrounded(&product, dtype)
    }
}
