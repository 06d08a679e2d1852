// The parts of the bridge that need R's C interface itself.

#include <stdbool.h>

#define R_NO_REMAP
#include <R.h>
#include <R_ext/Rdynload.h>
#include <Rinternals.h>

void vulkonnx_init_borrowed(DllInfo *dll);
void vulkonnx_init_interrupt(void);
SEXP vulkonnx_are_ready(SEXP arguments);
SEXP vulkonnx_resume_interrupt(SEXP unused);

// Runs `body`, and returns whether it began a jump, which is then held.
bool vulkonnx_holds_jump(SEXP (*body)(void *), void *data);
