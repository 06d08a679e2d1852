// What R calls when it loads the library.

// For dladdr().
#define _GNU_SOURCE

// Before R's headers, which know how to live with it.
#ifdef _WIN32
#define WIN32_LEAN_AND_MEAN
#include <windows.h>
#else
#include <dlfcn.h>
#endif

#include "vulkonnx.h"

void R_init_vulkonnx_extendr(void *dll);
void register_extendr_panic_hook(void);
void vulkonnx_settle(void);

// extendr fills the table for .Call(), so these go in the one for .External().
static const R_ExternalMethodDef routines[] = {
    {"vulkonnx_resume_interrupt", (DL_FUNC)&vulkonnx_resume_interrupt, 0},
    {"vulkonnx_are_ready", (DL_FUNC)&vulkonnx_are_ready, 1},
    {NULL, NULL, 0},
};

// Worker threads and the finalisers of loaded models outlive a dyn.unload(), and so must their code.
static void stay_in_memory(void) {
#ifdef _WIN32
  HMODULE library;
  DWORD how = GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS | GET_MODULE_HANDLE_EX_FLAG_PIN;
  GetModuleHandleExW(how, (LPCWSTR)routines, &library);
#else
  Dl_info library;
  if (dladdr(routines, &library)) {
    dlopen(library.dli_fname, RTLD_LAZY | RTLD_NODELETE);
  }
#endif
}

static void settle(SEXP unused) { vulkonnx_settle(); }

// An interrupt may leave work on a GPU, whose driver must not be torn down under it.
static void settle_at_exit(void) {
  SEXP token = PROTECT(R_MakeExternalPtr(NULL, R_NilValue, R_NilValue));
  R_PreserveObject(token);
  R_RegisterCFinalizerEx(token, settle, TRUE);
  UNPROTECT(1);
}

void R_init_vulkonnx(DllInfo *dll) {
  stay_in_memory();
  settle_at_exit();
  R_registerRoutines(dll, NULL, NULL, NULL, routines);
  R_useDynamicSymbols(dll, FALSE);
  vulkonnx_init_borrowed(dll);
  vulkonnx_init_interrupt();
  // A panic becomes an R error, and prints nothing of its own.
  register_extendr_panic_hook();
  R_init_vulkonnx_extendr(dll);
}
