tunes <- answers_in("jobs.json")$tunes
folder <- onnx_example("whisper_tiny")
flac <- file.path(folder, "tune.flac")
whisper <- onnx_load(folder, "cpu")

# As tools/fixtures/job_models.py plays it.
tune <- function(notes, played = "en", rate = 16000) {
  time <- (seq_len(rate / 2) - 1) / rate
  overtone <- 0.2 * sin(2 * pi * 3000 * time) * (played == "de")
  note <- function(pitch) (0.4 * sin(2 * pi * pitch * time) + overtone) * sin(pi * time / max(time))
  unlist(lapply(c(262, 523, 1047)[notes + 1], note))
}

local_bytes <- function(bytes, env = parent.frame()) {
  path <- withr::local_tempfile(.local_envir = env)
  writeBin(bytes, path)
  path
}

# A WAV file of 32-bit floats at 16 kHz.
wav_bytes <- function(samples, stated = 4 * length(samples)) {
  numbers <- function(x, size) writeBin(as.integer(x), raw(), size, endian = "little")
  format <- c(numbers(16, 4), numbers(c(3, 1), 2), numbers(c(16e3, 64e3), 4), numbers(c(4, 32), 2))
  header <- c(charToRaw("RIFF"), numbers(stated + 36, 4), charToRaw("WAVEfmt "), format)
  c(header, charToRaw("data"), numbers(stated, 4), writeBin(samples, raw(), 4, endian = "little"))
}

test_on_both("short and long recordings get transformers' transcripts", function(device) {
  model <- onnx_load(folder, device)
  for (row in if (device == "cpu") seq_len(nrow(tunes)) else 4) {
    samples <- tune(tunes$notes[[row]], tunes$played[[row]])
    language <- if (!is.na(tunes$language[[row]])) tunes$language[[row]]
    expect_identical(onnx_transcribe(model, samples, language, 16000), tunes$text[[row]])
  }
})

test_that("a transcript does not depend on the lengths and languages of its batch", {
  here <- environment()
  rows <- c(5, 1, 9, 7, 4, 8)
  write <- function(row) local_bytes(wav_bytes(tune(tunes$notes[[row]], tunes$played[[row]])), here)
  files <- vapply(rows, write, "")
  expect_identical(onnx_transcribe(whisper, files, batch_size = 6), tunes$text[rows])
})

test_that("every format, rate and number of channels gives the same text", {
  said <- tunes$text[[1]]
  files <- test_path("fixtures", "jobs", c("stereo.mp3", "stereo.ogg", "phone.wav"))
  expect_identical(onnx_transcribe(whisper, files), rep(said, 3))
  expect_identical(onnx_transcribe(whisper, c(a = flac, b = NA)), c(a = said, b = NA))
  samples <- tune(tunes$notes[[1]], rate = 22050)
  expect_identical(onnx_transcribe(whisper, cbind(0, 2 * samples), rate = 22050), said)
  piped <- local_bytes(wav_bytes(tune(tunes$notes[[1]]), stated = 0x7ffff000))
  expect_identical(onnx_transcribe(whisper, piped), said)
  expect_identical(onnx_transcribe(whisper, numeric(), rate = 8000), "")
  expect_identical(onnx_transcribe(whisper, character()), character())
})

test_that("a damaged recording is refused with the cause", {
  refuse <- function(bytes, words) {
    expect_refusal(onnx_transcribe(whisper, local_bytes(bytes)), "file", words)
  }
  whole <- read_bytes(flac)
  refuse(whole[seq_len(length(whole) / 2)], "cut short")
  refuse(replace(whole, length(whole) %/% 3 + 0:99, as.raw(0)), "damaged")
  refuse(wav_bytes(tune(0), stated = 64000), "of its 1.0 s")
  refuse(wav_bytes(c(0, NaN, tune(0))), "not a finite number")
  refuse(charToRaw("<html>Not found</html>"), "not a whole WAV, FLAC, MP3 or Ogg")
  refuse(raw(), "not a whole WAV, FLAC, MP3 or Ogg")
  expect_refusal(onnx_transcribe(whisper, c(flac, "absent.wav")), "file", "`absent.wav`")
  expect_identical(onnx_transcribe(whisper, flac), tunes$text[[1]])
})

test_that("wrong arguments and models are refused with the cause", {
  expect_refusal(onnx_transcribe(whisper, tune(0)), "input", "`rate` must be")
  expect_refusal(onnx_transcribe(whisper, flac, rate = 8000), "input", "`NULL` for files")
  expect_refusal(onnx_transcribe(whisper, 32767 * tune(0), rate = 16000), "input", "from -1 to 1")
  expect_refusal(onnx_transcribe(whisper, c(0, NA), rate = 16000), "input", "Sample 2")
  expect_refusal(onnx_transcribe(whisper, rbind(1:9, 0) / 9, rate = 16000), "input", "`t()`")
  expect_refusal(onnx_transcribe(whisper, flac, "klingon"), "input", "de, en")
  expect_refusal(onnx_transcribe(language_model("t5"), flac), "input", "not Whisper")
  expect_refusal(onnx_transcribe(language_model("genai"), flac), "input", "not Whisper")
  expect_refusal(onnx_generate(whisper, "a"), "input", "onnx_transcribe()")
})
