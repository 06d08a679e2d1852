// The test that nearly every call's inputs pass. In C it takes a tenth of the time that it would in R or through extendr.

#include "vulkonnx.h"

static bool is_ready(SEXP value) {
  switch (TYPEOF(value)) {
    case REALSXP:
    case INTSXP:
    case LGLSXP:
    case RAWSXP:
      return !Rf_isFactor(value) && Rf_isNull(Rf_getAttrib(value, R_NamesSymbol));
    default:
      return TYPEOF(value) == EXTPTRSXP;
  }
}

static bool is_plain(SEXP name) {
  for (const char *letter = CHAR(name); *letter; letter++) {
    if ((unsigned char)*letter > 127) {
      return false;
    }
  }
  return name != NA_STRING && LENGTH(name) > 0;
}

// Whether a list holds only numbers and handles, with ASCII names, and so needs no preparing.
SEXP vulkonnx_are_ready(SEXP arguments) {
  SEXP inputs = CADR(arguments);
  if (TYPEOF(inputs) != VECSXP) {
    return Rf_ScalarLogical(FALSE);
  }
  SEXP names = PROTECT(Rf_getAttrib(inputs, R_NamesSymbol));
  bool are_ready = !Rf_isNull(names);
  for (R_xlen_t i = 0; are_ready && i < XLENGTH(inputs); i++) {
    are_ready = is_plain(STRING_ELT(names, i)) && is_ready(VECTOR_ELT(inputs, i));
  }
  UNPROTECT(1);
  return Rf_ScalarLogical(are_ready);
}
