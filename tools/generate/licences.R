# Prints the authors and licences of the vendored crates, and each licence text once.
#   Rscript tools/generate/licences.R CARGO_METADATA.json VENDOR_FOLDER

arguments <- commandArgs(trailingOnly = TRUE)
crates <- jsonlite::fromJSON(arguments[[1]])$packages
crates <- crates[!is.na(crates$source), ]
crates$folder <- paste(crates$name, crates$version, sep = "-")
if (anyNA(crates$license)) {
  stop("These crates name no licence: ", toString(crates$folder[is.na(crates$license)]))
}

authors <- vapply(crates$authors, function(all) toString(trimws(sub("<.*", "", all))), "")
authors[authors == ""] <- paste("the authors of", crates$name[authors == ""])
cat("vulkonnx is built from these Rust crates, whose sources are in src/rust/vendor.tar.xz.\n\n")
cat(sprintf("%s (%s)\n  by %s\n", crates$folder, crates$license, authors), sep = "")

files <- list.files(
  file.path(arguments[[2]], crates$folder), "^(licen[cs]e|copying|copyright|notice|unlicense)",
  ignore.case = TRUE, full.names = TRUE
)
files <- files[!dir.exists(files)]
texts <- vapply(files, function(file) paste(readLines(file, warn = FALSE), collapse = "\n"), "")
words <- trimws(gsub("\\s+", " ", texts, useBytes = TRUE))
for (same in split(files, factor(words, unique(words)))) {
  names <- file.path(basename(dirname(same)), basename(same))
  writeLines(c("", strrep("=", 100), strwrap(toString(names), 100), "", texts[[same[[1]]]]))
}
