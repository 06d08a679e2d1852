name: test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  linux:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
      - uses: actions/cache@v4
        with:
          path: |
            ~/.cache/vulkonnx
            ~/.cargo/registry
          key: cargo-${{ hashFiles('src/rust/Cargo.lock') }}
      - run: tools/demo
      - run: tools/test
      - run: tools/test-platforms metal

  # R's newest release, with the steps that r-universe takes: a source package, its check, and a binary from it.
  package:
    strategy:
      fail-fast: false
      matrix:
        os: [macos-15, macos-15-intel, windows-2025, ubuntu-24.04, ubuntu-24.04-arm]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 90
    defaults:
      run:
        shell: bash
    env:
      CARGO_BUILD_JOBS: 4
      # One build then serves the vignettes, the check and the binary.
      VULKONNX_TARGET_DIR: ${{ github.workspace }}/../target
    steps:
      - uses: actions/checkout@v4
      - if: runner.os == 'Windows'
        run: rustup target add x86_64-pc-windows-gnu
      - uses: r-lib/actions/setup-pandoc@v2
      - uses: r-lib/actions/setup-r@v2
        with:
          use-public-rspm: true
      - uses: r-lib/actions/setup-r-dependencies@v2
        with:
          extra-packages: any::rcmdcheck
          needs: check
      - uses: r-lib/actions/check-r-package@v2
      - name: Build the binary package
        run: R CMD INSTALL --build check/vulkonnx_*.tar.gz
      - uses: actions/upload-artifact@v4
        with:
          name: binary-${{ matrix.os }}
          path: vulkonnx_*

  # The CPU's kernels on real Arm processors, and on Windows.
  kernels:
    strategy:
      fail-fast: false
      matrix:
        os: [macos-15, windows-2025, ubuntu-24.04-arm]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 45
    defaults:
      run:
        shell: bash
        working-directory: src/rust
    steps:
      - uses: actions/checkout@v4
      - run: cargo test --release --locked -p vulkonnx-engine -p vulkonnx-vulkan --lib
      - run: >-
          cargo test --release --locked -p vulkonnx-checks --test models --
          each_instruction_set never_saturate gated_activations deep_products the_cpu_agree int8_products
      # The runner's GPU is a virtual one, which has less than a real Mac's.
      - name: Run the products through MoltenVK
        if: runner.os == 'macOS'
        continue-on-error: true
        run: |
          brew install molten-vk
          cargo test --release --locked -p vulkonnx-checks --test models -- \
            kernels::products:: kernels::elementwise:: kernels::reductions:: f16_variants:: extremes:: devices::
