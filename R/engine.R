# The functions of src/rust/src/, but for those of traces. Pass their results through
# `from_engine()`.

engine_load <- function(source, copies, device, input_shapes, threads, optimize, allows_halves) {
  .Call(wrap__engine_load, source, copies, device, input_shapes, threads, optimize, allows_halves)
}

engine_cores <- function() .Call(wrap__engine_cores)

engine_external_files <- function(path, name) .Call(wrap__engine_external_files, path, name)

engine_tokenizer <- function(json, name) .Call(wrap__engine_tokenizer, json, name)

engine_encode <- function(handle, texts, numbers, max_length, special, threads, cuts_left = NULL) {
  .Call(wrap__engine_encode, handle, texts, numbers, max_length, special, threads, cuts_left)
}

engine_decode <- function(handle, ids, special) .Call(wrap__engine_decode, handle, ids, special)

engine_images <- function(paths, frame, mean, sd, threads) {
  .Call(wrap__engine_images, paths, frame, mean, sd, threads)
}

engine_run <- function(handle, inputs, outputs, keep, flat, integer64, seed) {
  .Call(wrap__engine_run, handle, inputs, outputs, keep, flat, integer64, seed)
}

engine_region_conv <- function(pass, operands, window, device, threads) {
  .Call(wrap__engine_region_conv, pass, operands, window, device, threads)
}

engine_region_benchmark <- function(shape, filters, runs, device, threads) {
  .Call(wrap__engine_region_benchmark, shape, filters, runs, device, threads)
}

engine_plan <- function(handle, inputs) .Call(wrap__engine_plan, handle, inputs)

engine_are_ready <- function(inputs) .Call(wrap__engine_are_ready, inputs)

engine_read_tensor <- function(handle, integer64) .Call(wrap__engine_read_tensor, handle, integer64)

engine_tensors_need_sweeping <- function() .Call(wrap__engine_tensors_need_sweeping)

engine_tune <- function(handle, inputs) .Call(wrap__engine_tune, handle, inputs)

engine_set_cache_folder <- function(path) .Call(wrap__engine_set_cache_folder, path)

engine_placement <-  function(handle) .Call(wrap__engine_placement, handle)

engine_devices <- function() .Call(wrap__engine_devices)

engine_vulkan_problem <- function() .Call(wrap__engine_vulkan_problem)
