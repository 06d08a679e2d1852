# shellcheck shell=bash
# What the scripts in tools/ share: installing whatever a Debian or Ubuntu machine lacks.

cache=${XDG_CACHE_HOME:-$HOME/.cache}/vulkonnx
export VULKONNX_TARGET_DIR=${VULKONNX_TARGET_DIR:-$cache/target}
export CARGO_TARGET_DIR=$VULKONNX_TARGET_DIR
export CARGO_BUILD_JOBS=${CARGO_BUILD_JOBS:-$(getconf _NPROCESSORS_ONLN)}
export PATH=$HOME/.cargo/bin:$PATH
mkdir -p "$cache"
# shellcheck disable=SC2034 # The scripts that source this file use it.
suggested_r_packages=(bit64 callr future future.apply ggplot2 httpuv knitr patchwork plumber rmarkdown terra testthat tibble withr)

as_root() {
  if [[ $EUID -eq 0 ]]; then "$@"; else sudo "$@"; fi
}

update_package_lists() {
  [[ -n ${lists_are_fresh:-} ]] || as_root apt-get update -qq
  lists_are_fresh=1
}

need_packages() {
  if ! command -v apt-get >/dev/null; then
    echo "This is not Debian or Ubuntu, so see to these yourself: $*" >&2
    return
  fi
  local missing=() package
  for package in "$@"; do
    [[ $(dpkg-query -W -f '${Status}' "$package" 2>/dev/null) == *" installed" ]] || missing+=("$package")
  done
  if ((${#missing[@]})); then
    echo "Installing with apt: ${missing[*]}"
    update_package_lists
    as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}" >/dev/null
  fi
}

# need_conda_packages NAME PACKAGE... From conda-forge, into an environment of their own at $cache/conda/NAME.
need_conda_packages() {
  local prefix=$cache/conda/$1
  shift
  [[ $(cat "$prefix/asked-for" 2>/dev/null) != "$*" ]] || return 0
  if ! command -v micromamba >/dev/null; then
    echo "This needs micromamba, to install from conda-forge: $*" >&2
    return 1
  fi
  echo "Installing with micromamba: $*"
  rm -rf "$prefix"
  micromamba create -y -q -p "$prefix" -c conda-forge "$@"
  echo "$*" >"$prefix/asked-for"
}

is_at_least() {
  [[ $(printf '%s\n' "$1" "$2" | sort -V | head -n 1) == "$2" ]]
}

need_rust() {
  local needed
  needed=$(sed -n 's/^rust-version = "\(.*\)"/\1/p' src/rust/Cargo.toml)
  if command -v cargo >/dev/null && is_at_least "$(rustc --version | cut -d ' ' -f 2)" "$needed"; then
    return
  fi
  if command -v rustup >/dev/null; then
    echo "Installing with rustup: the stable Rust toolchain, for these scripts alone"
    rustup toolchain install stable
    export RUSTUP_TOOLCHAIN=stable
    return
  fi
  need_packages ca-certificates curl
  update_package_lists
  # Debian keeps a recent compiler for its browsers.
  if is_at_least "$(apt-cache policy rustc-web | sed -n 's/ *Candidate: \([0-9.]*\).*/\1/p')" "$needed"; then
    need_packages rustc-web cargo-web rustfmt-web rust-web-clippy
  else
    echo "Installing from rustup.rs: the stable Rust toolchain, in ~/.cargo and ~/.rustup"
    curl --proto '=https' -sSf https://sh.rustup.rs | sh -s -- -y --no-modify-path
  fi
}

# A Cargo command with the settings of an install, so that one build serves the package, the command and the tests.
cargo_all() {
  cargo "$1" --manifest-path src/rust/Cargo.toml --release --workspace --locked "${@:2}"
}

# R, a C compiler and Rust.
need_toolchain() {
  command -v R >/dev/null || need_packages r-base-core
  { command -v cc && command -v make; } >/dev/null || need_packages build-essential
  need_rust
  # R sets it for an install, and extendr is compiled again whenever it changes.
  R_INCLUDE_DIR=$(Rscript -e 'cat(R.home("include"))')
  export R_INCLUDE_DIR
}

# Takes Debian's build of each R package that this R cannot find.
need_r_packages() {
  local missing
  mapfile -t missing < <(Rscript -e 'writeLines(sprintf("r-cran-%s", Filter(function(p) system.file(package = p) == "", commandArgs(TRUE))))' "$@")
  ((${#missing[@]} == 0)) || need_packages "${missing[@]}"
}

# The loader and, unless NVIDIA's driver is there, Mesa: its drivers for AMD and Intel, and lavapipe for no GPU at all.
need_vulkan() {
  if [[ -e /proc/driver/nvidia ]]; then need_packages libvulkan1; else need_packages libvulkan1 mesa-vulkan-drivers; fi
}

# A recent lavapipe has cooperative matrices, and a recent validation layer knows rules that Debian's does not.
need_recent_vulkan() {
  need_conda_packages vulkan 'mesa-lavapipe>=26' 'vulkan-validation-layers>=1.4' || return
  # The layer's manifest names its library with no folder, which would find the system's.
  local prefix=$cache/conda/vulkan
  mkdir -p "$prefix/layers"
  sed "s|\"libVkLayer|\"$prefix/lib/libVkLayer|" "$prefix"/share/vulkan/explicit_layer.d/*validation.json \
    >"$prefix/layers/validation.json"
}

# Runs a command on those two.
on_recent_vulkan() {
  local prefix=$cache/conda/vulkan
  VK_ICD_FILENAMES=$(echo "$prefix"/share/vulkan/icd.d/lvp_icd*.json) VK_LAYER_PATH=$prefix/layers \
    VULKONNX_REQUIRE_MATRICES=1 "$@"
}

# Into R's first library if it can be written, and else into the user's. Cargo rebuilds only what has changed.
install_package() {
  Rscript -e 'if (file.access(.libPaths()[1], 2) != 0) invisible(dir.create(Sys.getenv("R_LIBS_USER"), FALSE, TRUE))'
  echo "Installing vulkonnx into $(Rscript -e 'cat(.libPaths()[1])'). The first build takes a few minutes."
  if ! R CMD INSTALL --preclean --clean . >"$cache/install.log" 2>&1; then
    cat "$cache/install.log" >&2
    return 1
  fi
}

# A script's background job ignores Ctrl-C. R 4.6 keeps it so, and would skip the test of interrupts.
heeding_ctrl_c() {
  perl -e '$SIG{INT} = "DEFAULT"; exec @ARGV' "$@"
}

# R CMD check in the given folder. It runs the testthat suite, the examples and the vignettes.
check_package() {
  local source=$PWD
  rm -rf "$1" && mkdir "$1" && cd "$1" || return
  R CMD build "$source"
  # These two checks need the network.
  _R_CHECK_CRAN_INCOMING_=false _R_CHECK_SYSTEM_CLOCK_=false _R_CHECK_TESTS_NLINES_=0 \
    heeding_ctrl_c R CMD check --as-cran --no-manual vulkonnx_*.tar.gz
  grep '^\[ FAIL' vulkonnx.Rcheck/tests/testthat.Rout | tail -n 1
  if grep -q '^Status:.*WARNING' vulkonnx.Rcheck/00check.log; then
    return 1
  fi
}
