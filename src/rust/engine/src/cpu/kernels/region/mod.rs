//! Region-restricted convolution, and plain depthwise convolution with large filters.

mod general;
mod pack;
mod row;
mod tiled;

use crate::Result;
use crate::cpu::kernel::Kernel;
use crate::cpu::simd::Simd;
use crate::plan::Correlation;
use crate::program::Step;

/// A plain convolution with fewer taps is faster where it need not copy its input into tiles.
const LEAST_TAPS: usize = 36;

/// Whether a plain convolution gains by the tiled kernel.
pub fn takes_conv(step: &Step) -> bool {
    Correlation::of(step).is_some_and(|job| job.can_be_tiled() && job.taps[0] * job.taps[1] >= LEAST_TAPS)
}

pub fn kernel(step: &Step, simd: Simd) -> Result<Box<dyn Kernel>> {
    let job = Correlation::of(step).expect("the step is a convolution of float32 images");
    Ok(match job.can_be_tiled() {
        true => Box::new(tiled::Tiled::new(step, job, simd)?),
        false => Box::new(general::General::new(step, job, simd)),
    })
}
