#!/bin/sh
# Builds the Rust workspace into src/libvulkonnx_rust.a. Makevars runs it from src/, with what triple.sh prints.
set -eu

PATH="$PATH:$HOME/.cargo/bin"
triple=${1:-}
# With VULKONNX_TARGET_DIR set, Cargo builds there and keeps its work for the next install.
target=${VULKONNX_TARGET_DIR:-rust/target}
mkdir -p "$target"
target=$(cd "$target" && { pwd -W 2>/dev/null || pwd; })

set -- ${triple:+--target "$triple"}
# A release brings its crates, and then needs no network and writes nothing in the user's home.
if [ -f rust/vendor.tar.xz ]; then
  rm -rf "$target/vendor"
  (cd "$target" && tar -xJf -) <rust/vendor.tar.xz
  export CARGO_HOME="$target/home"
  set -- "$@" --offline --config 'source.crates-io.replace-with="vendored"' \
    --config "source.vendored.directory=\"$target/vendor\""
fi

# --workspace gives the dependencies the features that the tests and the command ask for, so one build serves all.
(
  set -x
  cargo build -j "${CARGO_BUILD_JOBS:-2}" --release --locked --workspace --lib \
    --manifest-path rust/Cargo.toml --target-dir "$target" "$@"
)
cp "$target/$triple/release/libvulkonnx.a" libvulkonnx_rust.a
rm -rf rust/target
