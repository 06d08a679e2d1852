//! R vectors of any length. R's own way to refuse the memory is a jump, which `src/vectors.c` holds back.

use std::ffi::{c_int, c_uint, c_void};

use engine::tensor::HUGE_PAGE;
use engine::{Result, ensure, interrupt};
use extendr_api::prelude::*;

use crate::interrupt::holding;

/// Texts that are set between two chances to interrupt.
const STRETCH: usize = 1024;

#[repr(C)]
struct Text {
    start: *const u8,
    len: c_int,
}

unsafe extern "C" {
    fn vulkonnx_new_vector(kind: c_uint, len: usize) -> *mut c_void;
    fn vulkonnx_set_texts(vector: *mut c_void, first: usize, texts: *const Text, count: usize) -> bool;
    fn vulkonnx_expand(vector: *mut c_void) -> bool;
}

/// Numbers are left as R allocated them, so that the threads that fill them are the first to touch their pages.
pub fn allocate(kind: Rtype, len: usize) -> Result<Robj> {
    let (kind, mut pointer) = (extendr_api::rtype_to_sxp(kind) as c_uint, std::ptr::null_mut());
    holding(|| {
        // SAFETY: this is R's thread, and the function always returns.
        pointer = unsafe { vulkonnx_new_vector(kind, len) };
        pointer.is_null()
    })?;
    // SAFETY: R has allocated nothing since it made the vector.
    let mut vector = unsafe { Robj::from_sexp(pointer.cast()) };
    vector.as_real_slice_mut().into_iter().for_each(prefer_huge_pages);
    Ok(vector)
}

/// Puts the elements of a compact vector, such as `1:1e9`, in memory.
pub fn expand(vector: &Robj) -> Result<()> {
    // SAFETY: this is R's thread, the vector is protected, and the function always returns.
    holding(|| unsafe { !vulkonnx_expand(vector.get().cast()) })
}

/// None of the texts has a NUL.
pub fn strings(texts: &[&str]) -> Result<Robj> {
    let fits = texts.iter().all(|text| c_int::try_from(text.len()).is_ok());
    ensure!(fits, Limit, "has a string of more than {} bytes, which R cannot hold", c_int::MAX);
    let vector = allocate(Rtype::Strings, texts.len())?;
    for (index, part) in texts.chunks(STRETCH).enumerate() {
        interrupt::check()?;
        let part =
            Vec::from_iter(part.iter().map(|text| Text { start: text.as_ptr(), len: text.len() as c_int }));
        // SAFETY: the vector is protected, and has these elements.
        holding(|| unsafe {
            !vulkonnx_set_texts(vector.get().cast(), index * STRETCH, part.as_ptr(), part.len())
        })?;
    }
    Ok(vector)
}

/// Touching fresh memory a small page at a time takes longer than the conversion does.
fn prefer_huge_pages(elements: &mut [f64]) {
    let std::ops::Range { start, end } = elements.as_mut_ptr_range();
    let (start, end) = ((start as usize).next_multiple_of(HUGE_PAGE), end as usize / HUGE_PAGE * HUGE_PAGE);
    if start < end {
        #[cfg(target_os = "linux")]
        // SAFETY: the pages are within the vector, and the advice leaves their contents alone.
        unsafe {
            libc::madvise(start as *mut _, end - start, libc::MADV_HUGEPAGE)
        };
    }
}
