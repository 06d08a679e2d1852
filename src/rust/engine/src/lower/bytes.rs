//! Products of bytes less their zero points, as one step where the back end has a kernel for that.

use super::compute::plain_step;
use super::{Builder, Value};
use crate::Result;
use crate::program::{Prim, WindowAxis};
use crate::tensor::{DType, Layout};

/// Kernels take windows of up to so many axes.
const MOST_AXES: usize = 3;

impl Builder<'_> {
    pub fn multiplies_bytes(&self) -> bool {
        self.runner.multiplies_bytes()
    }

    /// As `matmul`, in int32, or `None` if there is no kernel for it. The sides are int8 or uint8. The left one has
    /// one zero point, and the right may have one for each column.
    pub fn matmul_of_bytes(&mut self, sides: [&Value; 2], zeros: [&Value; 2]) -> Result<Option<Value>> {
        let columns = sides[1].shape().last().filter(|_| sides.iter().all(|side| side.rank() >= 2));
        let Some(zeros) = columns.and_then(|&columns| self.zero_points(sides, zeros, columns)) else {
            return Ok(None);
        };
        self.matmul_with(sides[0], sides[1], &zeros).map(Some)
    }

    /// The same for `conv`, whose weights may have a zero point for each filter.
    pub fn conv_of_bytes(
        &mut self,
        sides: [&Value; 2],
        zeros: [&Value; 2],
        groups: usize,
        window: &[WindowAxis],
        outputs: &[usize],
    ) -> Result<Option<Value>> {
        let filters = sides[1].shape().first().filter(|_| window.len() <= MOST_AXES);
        let Some(zeros) = filters.and_then(|&filters| self.zero_points(sides, zeros, filters)) else {
            return Ok(None);
        };
        self.conv_with([sides[0], sides[1]], &zeros, groups, window, outputs).map(Some)
    }

    /// In the shapes that the primitives take.
    fn zero_points(
        &self,
        sides: [&Value; 2],
        [left, right]: [&Value; 2],
        columns: usize,
    ) -> Option<[Value; 2]> {
        let suits = self.multiplies_bytes() && left.len() == 1 && !sides.iter().any(|side| side.is_empty());
        Some([left.permute(&[]), right.broadcast_to(&[columns]).ok()?]).filter(|_| suits)
    }

    /// A product of `shape`. With zero points, it is of bytes and gives int32.
    pub(super) fn product(
        &mut self,
        prim: Prim,
        sides: [&Value; 2],
        zeros: &[Value],
        shape: &[usize],
    ) -> Result<Value> {
        let [left, right] = zeros else { return self.apply(prim, &sides, Some(shape)) };
        let output = self.allocate(DType::I32, Layout::dense(shape))?;
        self.emit(output.clone(), vec![plain_step(prim, &[sides[0], sides[1], left, right], output)], false)
    }
}
