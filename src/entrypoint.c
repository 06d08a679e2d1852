// What R calls when it loads the library. The rest is in Rust.

void R_init_vulkonnx_extendr(void *dll);
void register_extendr_panic_hook(void);

void R_init_vulkonnx(void *dll) {
  // A panic becomes an R error, and prints nothing of its own.
  register_extendr_panic_hook();
  R_init_vulkonnx_extendr(dll);
}
