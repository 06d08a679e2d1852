# The functions of src/rust/src/lib.rs. Pass their results through `from_engine()`.

engine_load <- function(source, is_path, device, input_shapes, threads, optimize) {
  .Call(wrap__engine_load, source, is_path, device, input_shapes, threads, optimize)
}

engine_run <- function(handle, inputs, outputs, flat, integer64, seed) {
  .Call(wrap__engine_run, handle, inputs, outputs, flat, integer64, seed)
}

engine_plan <- function(handle, inputs) .Call(wrap__engine_plan, handle, inputs)

engine_placement <- function(handle) .Call(wrap__engine_placement, handle)

engine_devices <- function() .Call(wrap__engine_devices)

engine_vulkan_problem <- function() .Call(wrap__engine_vulkan_problem)
