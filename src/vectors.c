// The calls that make R allocate as much as a model decides. A failure becomes a classed error, whose jump is held.

#include "vulkonnx.h"

typedef struct {
  const char *start;
  int length;
} Text;

typedef struct {
  SEXP (*work)(void *request);
  SEXP vector;
  SEXPTYPE type;
  R_xlen_t first, count;
  const Text *texts;
} Request;

static SEXP refuse(SEXP condition, void *unused) {
  SEXP call = PROTECT(Rf_lang2(Rf_install("abort_allocation"), condition));
  Rf_eval(call, R_FindNamespace(PROTECT(Rf_mkString("vulkonnx"))));
  UNPROTECT(2);
  return R_NilValue;
}

static SEXP work_or_refuse(void *request) {
  return R_withCallingErrorHandler(((Request *)request)->work, request, refuse, NULL);
}

static SEXP allocate(void *data) {
  Request *request = data;
  request->vector = Rf_allocVector(request->type, request->count);
  return R_NilValue;
}

// NULL if a jump is held. Nothing protects the vector.
SEXP vulkonnx_new_vector(SEXPTYPE type, size_t length) {
  Request request = {allocate, .type = type, .count = (R_xlen_t)length};
  return vulkonnx_holds_jump(work_or_refuse, &request) ? NULL : request.vector;
}

static SEXP set_texts(void *data) {
  const Request *request = data;
  for (R_xlen_t i = 0; i < request->count; i++) {
    const Text *text = &request->texts[i];
    SET_STRING_ELT(request->vector, request->first + i, Rf_mkCharLenCE(text->start, text->length, CE_UTF8));
  }
  return R_NilValue;
}

// False if a jump is held.
bool vulkonnx_set_texts(SEXP vector, size_t first, const Text *texts, size_t count) {
  Request request = {set_texts, vector, .first = (R_xlen_t)first, .count = (R_xlen_t)count, .texts = texts};
  return !vulkonnx_holds_jump(work_or_refuse, &request);
}

static SEXP expand(void *request) {
  (void)DATAPTR_RO(((Request *)request)->vector);
  return R_NilValue;
}

// False if a jump is held.
bool vulkonnx_expand(SEXP vector) {
  Request request = {expand, vector};
  return !ALTREP(vector) || !vulkonnx_holds_jump(work_or_refuse, &request);
}
