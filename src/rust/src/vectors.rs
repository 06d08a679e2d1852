//! R vectors of any length. R's own way to refuse the memory is a jump, which `src/vectors.c` holds back.

use std::ffi::{c_int, c_uint, c_void};
use std::ops::Range;

use engine::tensor::HUGE_PAGE;
use engine::{Result, ensure, interrupt};
use extendr_api::prelude::*;

use crate::interrupt::holding;

/// Texts that are set between two chances to interrupt.
const STRETCH: usize = 1024;
const PAGE: usize = 4096;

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
    let kind = extendr_api::rtype_to_sxp(kind) as c_uint;
    let mut pointer = std::ptr::null_mut();
    holding(|| {
        // SAFETY: this is R's thread, and the function always returns.
        pointer = unsafe { vulkonnx_new_vector(kind, len) };
        pointer.is_null()
    })?;
    // SAFETY: R has allocated nothing since it made the vector.
    let mut vector = unsafe { Robj::from_sexp(pointer.cast()) };
    vector.as_real_slice_mut().into_iter().for_each(prepare_pages);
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
        let part: Vec<_> =
            part.iter().map(|text| Text { start: text.as_ptr(), len: text.len() as c_int }).collect();
        // SAFETY: the vector is protected, and has these elements.
        holding(|| unsafe {
            !vulkonnx_set_texts(vector.get().cast(), index * STRETCH, part.as_ptr(), part.len())
        })?;
    }
    Ok(vector)
}

/// Touching fresh memory a small page at a time takes longer than the conversion does. So what can have huge pages
/// gets them, and the system makes the small ones all at once.
fn prepare_pages(elements: &mut [f64]) {
    let Range { start, end } = elements.as_mut_ptr_range();
    let whole = start.addr().next_multiple_of(PAGE)..end.addr() / PAGE * PAGE;
    let huge = whole.start.next_multiple_of(HUGE_PAGE)..whole.end / HUGE_PAGE * HUGE_PAGE;
    if huge.is_empty() {
        return advise(whole, Pages::Now);
    }
    advise(whole.start..huge.start, Pages::Now);
    advise(huge.end..whole.end, Pages::Now);
    advise(huge, Pages::Huge);
}

enum Pages {
    Now,
    Huge,
}

/// The addresses are within a vector. A system that refuses the advice only stays slower.
#[cfg(target_os = "linux")]
fn advise(addresses: Range<usize>, pages: Pages) {
    let advice = match pages {
        Pages::Now => libc::MADV_POPULATE_WRITE,
        Pages::Huge => libc::MADV_HUGEPAGE,
    };
    if addresses.len() >= 8 * PAGE {
        // SAFETY: either advice leaves the contents of the pages alone.
        unsafe { libc::madvise(addresses.start as *mut _, addresses.len(), advice) };
    }
}

#[cfg(not(target_os = "linux"))]
fn advise(_: Range<usize>, _: Pages) {}
