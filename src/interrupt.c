// R answers Ctrl-C, a time limit and a failed allocation with a long jump, which must not cross Rust's frames. So
// the jump is held here while the engine stops, and the R code then resumes it.

#include <setjmp.h>

#include "vulkonnx.h"

static SEXP held_jump;

void vulkonnx_init_interrupt(void) {
  held_jump = R_MakeUnwindCont();
  R_PreserveObject(held_jump);
}

static void hold(void *way_back, Rboolean is_jumping) {
  if (is_jumping) {
    longjmp(*(jmp_buf *)way_back, 1);
  }
}

bool vulkonnx_holds_jump(SEXP (*body)(void *), void *data) {
  jmp_buf way_back;
  if (setjmp(way_back)) {
    return true;
  }
  R_UnwindProtect(body, data, hold, &way_back, held_jump);
  return false;
}

static SEXP check(void *unused) {
  // R looks at its time limits at only one check in six.
  for (int i = 0; i < 6; i++) {
    R_CheckUserInterrupt();
  }
  return R_NilValue;
}

bool vulkonnx_hold_interrupt(void) { return vulkonnx_holds_jump(check, NULL); }

SEXP vulkonnx_resume_interrupt(SEXP unused) {
  R_ContinueUnwind(held_jump);
  return R_NilValue;
}
