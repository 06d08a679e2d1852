// The parts of the bridge that need R's C interface itself.

#define R_NO_REMAP
#include <R.h>
#include <R_ext/Rdynload.h>
#include <Rinternals.h>

void vulkonnx_init_borrowed(DllInfo *dll);
void vulkonnx_init_interrupt(void);
SEXP vulkonnx_resume_interrupt(SEXP unused);
