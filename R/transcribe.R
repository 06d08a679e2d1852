#' Transcribe speech
#'
#' Runs Whisper, as optimum exports it: a folder with `encoder_model.onnx`,
#' `decoder_model_merged.onnx`, the tokenizer and the two configuration files.
#'
#' Channels are averaged, and the sound is resampled to 16 kHz. Decoding is greedy, as in
#' transformers. A recording of over 30 seconds is read a window at a time, each from the end of
#' the last whole sentence of the one before. Whisper may write words for silence or music.
#'
#' An hour of sound takes about 350 MB while it is read, and a third of that afterwards.
#'
#' @inheritParams onnx_embed
#' @param audio The paths of WAV, FLAC, MP3 or Ogg Vorbis files of any rate, channels and length.
#'   Or the samples of one recording, from -1 to 1: a vector, or a matrix with a column for each
#'   channel.
#' @param language A code such as `"en"` or `"de"`. `NULL` finds the language of each recording
#'   from its first window.
#' @param rate The samples in a second, which samples need and files do not.
#' @param batch_size The most recordings in one run.
#' @return A character vector with a text for each recording, and `NA` for a path that is `NA`.
#' @export
#' @examples
#' # This toy names the notes of a tune.
#' folder <- onnx_example("whisper_tiny")
#' model <- onnx_load(folder)
#' onnx_transcribe(model, file.path(folder, "tune.flac"))
#'
#' time <- seq(0, 0.5, by = 1 / 44100)
#' note <- 0.4 * sin(2 * pi * 1047 * time) * sin(2 * pi * time)
#' onnx_transcribe(model, c(note, note), rate = 44100)
onnx_transcribe <- function(model, audio, language = NULL, rate = NULL, batch_size = 4,
                            parallel = FALSE) {
  check_model(model)
  check_given(audio)
  check_argument(language, is.null(language) || rlang::is_string(language), "a code such as \"en\"")
  check_batch_size(batch_size)
  check_parallel(parallel)
  on_behalf({
    if (is.null(model$encoder)) {
      hint <- "Load the folder with its `encoder_model.onnx` and `decoder_model_merged.onnx`."
      abort_as("input", "The model is not Whisper: it is one graph, not a pair.", hint)
    }
    sounds <- if (is.numeric(audio)) list(as_samples(audio, rate)) else as_sound_files(audio, rate)
    how <- list(language = for_engine(language), rate = if (!is.null(rate)) as.double(rate))
    # With no sound, this only checks the model and the language.
    transcribe_batch(list(), model, how)
    batches <- cut_into(which(!vapply(sounds, is.null, logical(1))), batch_size)
    take <- function(rows) sounds[rows]
    found <- run_batches(model, batches, take, transcribe_batch, how, parallel, "Transcribing")
    texts <- replace(rep(NA_character_, length(sounds)), unlist(batches), unlist(found))
    rlang::set_names(texts, if (!is.numeric(audio)) names(audio))
  })
}

# The bytes of each path, or `NULL` for `NA`.
as_sound_files <- function(audio, rate) {
  check_argument(audio, is_text(audio) || is_blank(audio), "paths, or a vector of samples")
  check_argument(rate, is.null(rate), "`NULL` for files, which state their own")
  paths <- as.character(audio)
  absent <- paths[!is.na(paths) & !is_readable(paths)]
  if (length(absent) > 0) {
    abort_as("file", sprintf("Cannot read the audio file %s.", quoted(absent)), "Check the path.")
  }
  lapply(paths, function(path) if (!is.na(path)) path_bytes(path))
}

as_samples <- function(audio, rate) {
  is_rate <- is.numeric(rate) && isTRUE(rate >= 1e3 & rate <= 1e6)
  check_argument(rate, is_rate, "the samples in a second, from 1,000 to 1,000,000")
  if (length(dim(audio)) > 2 || NCOL(audio) > max(NROW(audio), 1)) {
    problem <- sprintf("`audio` has shape %s.", show_dim(dim(audio)))
    abort_as("input", problem, "A matrix needs a row for each sample. Turn it with `t()`.")
  }
  peak <- max(-min(audio, 0), max(audio, 0))
  if (!is.finite(peak)) {
    abort_as("input", sprintf("Sample %.0f is not a finite number.", which.min(is.finite(audio))))
  }
  # Filters and lossy codecs overshoot a little.
  if (peak > 4) {
    problem <- sprintf("Samples must be from -1 to 1, but these reach %g.", peak)
    abort_as("input", problem, "Divide 16-bit samples by 32768.")
  }
  if (is.matrix(audio)) rowMeans(audio) else as.double(audio)
}

transcribe_batch <- function(sounds, model, how) {
  parts <- generation_parts(model)
  running <- from_engine(engine_begin_transcription(parts, sounds, how$rate, how$language))
  on.exit(engine_end_transcription(running), add = TRUE)
  bar <- cli::cli_progress_bar("Listening", total = 1000, auto_terminate = FALSE)
  repeat {
    found <- from_engine(engine_continue_transcription(parts, running))
    if (is.character(found)) {
      cli::cli_progress_done(bar)
      return(found)
    }
    cli::cli_progress_update(set = floor(1000 * mean(found)), id = bar)
  }
}
