// A raw vector over memory that another R object owns. It is saved and copied as any raw vector is, so a saved
// model does not depend on this class.

#include "vulkonnx.h"

#include <R_ext/Altrep.h>

static R_altrep_class_t borrowed;

static R_xlen_t length_of(SEXP x) { return (R_xlen_t)REAL(R_altrep_data2(x))[0]; }

static void *data_of(SEXP x, Rboolean writable) { return R_ExternalPtrAddr(R_altrep_data1(x)); }

static const void *constant_data_of(SEXP x) { return data_of(x, FALSE); }

void vulkonnx_init_borrowed(DllInfo *dll) {
  borrowed = R_make_altraw_class("borrowed", "vulkonnx", dll);
  R_set_altrep_Length_method(borrowed, length_of);
  R_set_altvec_Dataptr_method(borrowed, data_of);
  R_set_altvec_Dataptr_or_null_method(borrowed, constant_data_of);
}

SEXP vulkonnx_borrowed_raw(void *data, size_t length, SEXP owner) {
  SEXP pointer = PROTECT(R_MakeExternalPtr(data, R_NilValue, owner));
  SEXP size = PROTECT(Rf_ScalarReal((double)length));
  SEXP vector = R_new_altrep(borrowed, pointer, size);
  UNPROTECT(2);
  return vector;
}
