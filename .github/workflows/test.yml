name: test

on:
  push:
    branches: [main]
  pull_request:

jobs:
  test:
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
