# The functions of src/rust/src/, but for those of traces. Pass their results through
# `from_engine()`.

engine_load <- function(source, copies, device, input_shapes, threads, optimize, dtype) {
  .Call(wrap__engine_load, source, copies, device, input_shapes, threads, optimize, dtype)
}

engine_cores <- function() .Call(wrap__engine_cores)

engine_is_timing <- function() .Call(wrap__engine_is_timing)

engine_start <- function(handle, inputs, outputs, seed) {
  .Call(wrap__engine_start, handle, inputs, outputs, seed)
}

engine_finish <- function(handle, started) .Call(wrap__engine_finish, handle, started)

engine_external_files <- function(path, name) .Call(wrap__engine_external_files, path, name)

engine_tokenizer <- function(json, name) .Call(wrap__engine_tokenizer, json, name)

engine_encode <- function(handle, texts, numbers, max_length, special, threads, cuts_left = NULL) {
  .Call(wrap__engine_encode, handle, texts, numbers, max_length, special, threads, cuts_left)
}

engine_encode_tokens <- function(handle, texts, pairs, numbers, how) {
  .Call(wrap__engine_encode_tokens, handle, texts, pairs, numbers, how)
}

engine_decode <- function(handle, ids, special) .Call(wrap__engine_decode, handle, ids, special)

engine_model_files <- function(folder) .Call(wrap__engine_model_files, folder)

engine_has_chat_template <- function(parts) .Call(wrap__engine_has_chat_template, parts)

engine_prompt_tokens <- function(parts, prompts, numbers) {
  .Call(wrap__engine_prompt_tokens, parts, prompts, numbers)
}

engine_prompt_batches <- function(parts, lengths, how) {
  .Call(wrap__engine_prompt_batches, parts, lengths, how)
}

engine_choose <- function(parts, ids, how) .Call(wrap__engine_choose, parts, ids, how)

engine_begin_generation <- function(parts, ids, seeds, how) {
  .Call(wrap__engine_begin_generation, parts, ids, seeds, how)
}

engine_continue_generation <- function(parts, running, to_the_end) {
  .Call(wrap__engine_continue_generation, parts, running, to_the_end)
}

engine_end_generation <- function(running) .Call(wrap__engine_end_generation, running)

engine_begin_transcription <- function(parts, sounds, rate, language) {
  .Call(wrap__engine_begin_transcription, parts, sounds, rate, language)
}

engine_continue_transcription <- function(parts, running) {
  .Call(wrap__engine_continue_transcription, parts, running)
}

engine_end_transcription <- function(running) .Call(wrap__engine_end_transcription, running)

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

engine_read_tensor <- function(handle, integer64) .Call(wrap__engine_read_tensor, handle, integer64)

engine_tensors_need_sweeping <- function() .Call(wrap__engine_tensors_need_sweeping)

engine_tune <- function(handle, inputs) .Call(wrap__engine_tune, handle, inputs)

engine_set_cache_folder <- function(path) .Call(wrap__engine_set_cache_folder, path)

engine_placement <-  function(handle) .Call(wrap__engine_placement, handle)

engine_devices <- function() .Call(wrap__engine_devices)

engine_default_device <- function(threads) .Call(wrap__engine_default_device, threads)

engine_vulkan_problem <- function() .Call(wrap__engine_vulkan_problem)
