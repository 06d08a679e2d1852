//! Tensors that R holds without their elements.

use std::cell::Cell;
use std::ffi::c_void;

use engine::session::Options;
use engine::tensor::{Nested, Tensor};
use engine::threads::Pool;
use engine::{Error, Result, error};
use extendr_api::prelude::*;

use crate::answer;
use crate::to_r::{Style, set};

/// R is asked to collect garbage when handles have grown by this much since it last did.
const SWEEP_BYTES: usize = 64 << 20;

unsafe extern "C" {
    fn Rf_copyMostAttrib(from: *mut c_void, to: *mut c_void);
}

thread_local! {
    static UNSWEPT: Cell<usize> = const { Cell::new(0) };
}

/// Makes the handles of one run.
#[derive(Default)]
pub struct Handles {
    /// A decoder's dozens are all alike, and R is slow to make their attributes.
    latest: Option<(Tensor, Robj)>,
}

impl Handles {
    /// A tensor as a handle, and a sequence as a list of them. Anything else is for `style` to convert.
    pub fn hold(&mut self, value: &Nested, style: Style) -> Result<Robj> {
        match value {
            Nested::Tensor(tensor) => Ok(self.handle(tensor)),
            Nested::Sequence(items) if items.iter().all(|item| matches!(item, Nested::Tensor(_))) => {
                let handles = items.iter().map(|item| self.hold(item, style)).collect::<Result<Vec<_>>>()?;
                Ok(List::from_values(handles).into())
            }
            _ => style.value(value),
        }
    }

    fn handle(&mut self, tensor: &Tensor) -> Robj {
        UNSWEPT.set(UNSWEPT.get() + tensor.new_bytes());
        let mut handle: Robj = ExternalPtr::new(tensor.clone()).into();
        let is_alike = |other: &Tensor| {
            (other.dtype(), other.shape(), other.is_on_device())
                == (tensor.dtype(), tensor.shape(), tensor.is_on_device())
        };
        if let Some((_, twin)) = self.latest.as_ref().filter(|latest| is_alike(&latest.0)) {
            // SAFETY: this is R's thread, and both objects are protected.
            unsafe { Rf_copyMostAttrib(twin.get().cast(), handle.get().cast()) };
            return handle;
        }
        set(&mut handle, "shape", tensor.shape().iter().map(|&size| size as i32).collect::<Vec<_>>());
        set(&mut handle, "type", tensor.dtype().to_string());
        set(&mut handle, "place", if tensor.is_on_device() { "device memory" } else { "host memory" });
        set(&mut handle, "class", "vulkonnx_tensor");
        self.latest = Some((tensor.clone(), handle.clone()));
        handle
    }
}

/// Its error reads on from a name.
pub fn tensor_of(handle: &Robj) -> Result<Tensor> {
    let found = <&ExternalPtr<Tensor>>::try_from(handle).ok().and_then(|pointer| pointer.try_addr().ok());
    found.cloned().ok_or_else(|| {
        error!(Input, "is a handle from another R process")
            .hint("Use `as.array()` before saving or sending one.")
    })
}

#[extendr]
fn engine_read_tensor(handle: Robj, integer64: bool) -> Robj {
    answer(|| {
        let about = |error: Error| Error { message: format!("the tensor {}", error.message), ..error };
        let tensor = tensor_of(&handle).map_err(about)?;
        let pool = Pool::shared(Options::default().threads.min(2));
        tensor.on_host()?;
        Style { flat: false, integer64, pool: &pool }.value(&tensor.into()).map_err(about)
    })
}

#[extendr]
fn engine_tensors_need_sweeping() -> bool {
    UNSWEPT.get() > SWEEP_BYTES && UNSWEPT.replace(0) > 0
}

extendr_module! {
    mod handles;
    fn engine_read_tensor;
    fn engine_tensors_need_sweeping;
}
