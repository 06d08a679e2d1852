//! Failures on demand, so that tests reach what follows each call that a driver can fail.

use std::cell::Cell;

use ash::vk;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    HostMemory,
    DeviceMemory,
    LostDevice,
    Unknown,
}

thread_local! {
    static COMING: Cell<Option<(usize, Fault)>> = const { Cell::new(None) };
}

/// Makes one call on this thread fail, after so many others. Returns the fault that was still to come, if any.
pub fn schedule_fault(fault: Option<(usize, Fault)>) -> Option<(usize, Fault)> {
    COMING.replace(fault)
}

/// Makes a call of the driver, unless it is the one to fail.
pub(crate) fn attempt<T, E: Into<crate::Error>>(call: impl FnOnce() -> Result<T, E>) -> crate::Result<T> {
    let code =
        match COMING.replace(COMING.get().and_then(|(left, fault)| Some((left.checked_sub(1)?, fault)))) {
            Some((0, Fault::HostMemory)) => vk::Result::ERROR_OUT_OF_HOST_MEMORY,
            Some((0, Fault::DeviceMemory)) => vk::Result::ERROR_OUT_OF_DEVICE_MEMORY,
            Some((0, Fault::LostDevice)) => vk::Result::ERROR_DEVICE_LOST,
            Some((0, Fault::Unknown)) => vk::Result::ERROR_UNKNOWN,
            _ => return call().map_err(Into::into),
        };
    Err(code.into())
}
