// R's vectors for results, which may be larger than R has memory for. A failure becomes a classed error, whose
// jump is held.

#include "vulkonnx.h"

typedef struct {
  const char *start;
  int length;
} Text;

typedef struct {
  SEXPTYPE type;
  // The length of a new vector, or the number of texts.
  R_xlen_t count;
  SEXP vector;
  R_xlen_t first;
  const Text *texts;
} Request;

static SEXP refuse(SEXP condition, void *unused) {
  SEXP call = PROTECT(Rf_lang2(Rf_install("abort_allocation"), condition));
  Rf_eval(call, R_FindNamespace(PROTECT(Rf_mkString("vulkonnx"))));
  UNPROTECT(2);
  return R_NilValue;
}

static SEXP allocate(void *data) {
  Request *request = data;
  if (request->texts == NULL) {
    request->vector = Rf_allocVector(request->type, request->count);
    return R_NilValue;
  }
  for (R_xlen_t i = 0; i < request->count; i++) {
    const Text *text = &request->texts[i];
    SET_STRING_ELT(request->vector, request->first + i, Rf_mkCharLenCE(text->start, text->length, CE_UTF8));
  }
  return R_NilValue;
}

static SEXP allocate_or_refuse(void *request) { return R_withCallingErrorHandler(allocate, request, refuse, NULL); }

// NULL if a jump is held. Nothing protects the vector.
SEXP vulkonnx_new_vector(SEXPTYPE type, size_t length) {
  Request request = {.type = type, .count = (R_xlen_t)length};
  return vulkonnx_holds_jump(allocate_or_refuse, &request) ? NULL : request.vector;
}

// False if a jump is held.
bool vulkonnx_set_texts(SEXP vector, size_t first, const Text *texts, size_t count) {
  Request request = {.count = (R_xlen_t)count, .vector = vector, .first = (R_xlen_t)first, .texts = texts};
  return !vulkonnx_holds_jump(allocate_or_refuse, &request);
}
