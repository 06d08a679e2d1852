# The few small float tensors of a `.safetensors` file.

# A named list of matrices and vectors.
read_safetensors <- function(file) {
  bytes <- read_bytes(file)
  header_size <- sum(as.numeric(bytes[1:8]) * 256^(0:7))
  stopifnot("it is cut short, or of another kind" = 8 + header_size <= length(bytes))
  header <- jsonlite::parse_json(rawToChar(bytes[8 + seq_len(header_size)]), simplifyVector = TRUE)
  header[["__metadata__"]] <- NULL
  lapply(header, function(entry) {
    ends <- 8 + header_size + entry$data_offsets
    stopifnot("it is cut short" = ends[[2]] <= length(bytes))
    values <- decode_floats(bytes[ends[[1]] + seq_len(diff(ends))], entry$dtype)
    stopifnot("a tensor does not fill its shape" = length(values) == prod(entry$shape))
    if (length(entry$shape) == 2) matrix(values, entry$shape[[1]], byrow = TRUE) else values
  })
}

decode_floats <- function(bytes, dtype) {
  read <- function(bytes, size) readBin(bytes, "double", length(bytes), size, endian = "little")
  switch(dtype,
    F64 = read(bytes, 8),
    F32 = read(bytes, 4),
    BF16 = read(c(rbind(as.raw(0), as.raw(0), matrix(bytes, 2))), 4),
    F16 = decode_f16(readBin(bytes, "integer", length(bytes), 2, FALSE, "little")),
    stop("it holds a tensor of type ", dtype)
  )
}

decode_f16 <- function(codes) {
  exponent <- codes %/% 1024 %% 32
  fraction <- codes %% 1024 / 1024
  size <- ifelse(exponent == 0, fraction * 2^-14, (1 + fraction) * 2^(exponent - 15))
  size[exponent == 31] <- ifelse(fraction[exponent == 31] == 0, Inf, NaN)
  ifelse(codes >= 32768, -size, size)
}
