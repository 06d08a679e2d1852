// What R calls when it loads the library.

// For dladdr().
#define _GNU_SOURCE

#include "vulkonnx.h"

#ifndef _WIN32
#include <dlfcn.h>
#endif

void R_init_vulkonnx_extendr(void *dll);
void register_extendr_panic_hook(void);

// extendr fills the table for .Call(), so this goes in the one for .External().
static const R_ExternalMethodDef routines[] = {
    {"vulkonnx_resume_interrupt", (DL_FUNC)&vulkonnx_resume_interrupt, 0},
    {NULL, NULL, 0},
};

// Worker threads and the finalisers of loaded models outlive a dyn.unload(), and so must their code.
static void stay_in_memory(void) {
#ifndef _WIN32
  Dl_info library;
  if (dladdr(routines, &library)) {
    dlopen(library.dli_fname, RTLD_LAZY | RTLD_NODELETE);
  }
#endif
}

void R_init_vulkonnx(DllInfo *dll) {
  stay_in_memory();
  R_registerRoutines(dll, NULL, NULL, NULL, routines);
  R_useDynamicSymbols(dll, FALSE);
  vulkonnx_init_borrowed(dll);
  vulkonnx_init_interrupt();
  // A panic becomes an R error, and prints nothing of its own.
  register_extendr_panic_hook();
  R_init_vulkonnx_extendr(dll);
}
