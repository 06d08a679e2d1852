//! What a model's runs tell its back end: their times, and the errors that kernels report.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use vulkan::{Buffer, Slice};

use super::deferred::Deferred;
use super::loans::Loans;
use super::pace::Pace;
use crate::gpu::device::KeptWide;
use crate::graph::Origin;
use crate::program::reference;
use crate::{Error, Result, error};

/// A model's plans share it with their back end.
#[derive(Clone)]
pub struct Feedback(Arc<Mutex<State>>);

pub struct State {
    pub pace: Pace,
    pub kept_wide: KeptWide,
    /// Whether a run may return before its device has ended.
    pub may_defer: bool,
    /// The staging buffers of such runs.
    pub spare_staging: Vec<Arc<Buffer>>,
    pub latest_deferred: Weak<Deferred>,
    pub loans: Loans,
}

impl Feedback {
    pub fn new(pace: Pace, kept_wide: KeptWide) -> Self {
        let state = State {
            pace,
            kept_wide,
            may_defer: false,
            spare_staging: Vec::new(),
            latest_deferred: Weak::new(),
            loans: Loans::default(),
        };
        Self(Arc::new(Mutex::new(state)))
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Ends a run, which the session then plans again in float32.
    pub fn overflow(&self) -> Error {
        self.state().kept_wide.all = true;
        error!(Limit, "a value is too large for half precision").hint("Run the model again.")
    }

    /// The same, where only the imports need it.
    pub fn resident_import(&self) -> Error {
        self.state().kept_wide.imports = true;
        error!(Limit, "a tensor that was kept cannot be rounded to half precision")
            .hint("Run the model again.")
    }
}

/// Four words of the staging buffer: the size of an axis whose index was out of range, whether a value was too large
/// for f16, and that index.
#[derive(Clone)]
pub struct Status {
    pub words: Slice,
    /// The node of the step that reports there.
    pub node: Option<Arc<Origin>>,
}

impl Status {
    pub fn clear_all(statuses: &[Self]) {
        statuses.iter().for_each(|status| status.words.access(|bytes| bytes.fill(0)));
    }

    /// The error of the first step that has reported one.
    pub fn check_all(statuses: &[Self], feedback: &Feedback) -> Result<()> {
        for Self { words, node } in statuses {
            let [size, overflow, low, high]: [u32; 4] =
                words.access(|bytes| bytemuck::pod_read_unaligned(bytes));
            if overflow > 0 {
                return Err(feedback.overflow());
            }
            if size > 0 {
                let index = i64::from(high) << 32 | i64::from(low);
                return Err(node.iter().fold(reference::index_error(index, size as usize), Error::at));
            }
        }
        Ok(())
    }
}
