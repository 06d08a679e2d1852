#!/bin/sh
# Prints the Rust target that suits R's C compiler, whose command is the arguments. Nothing stands for Rust's own.
# They differ on Windows, where Rust's own is Microsoft's, and on a Mac whose R is for the other processor.

case "$* $("$@" -dumpmachine 2>/dev/null)" in
  *"-arch arm64"*) echo aarch64-apple-darwin ;;
  *"-arch x86_64"*) echo x86_64-apple-darwin ;;
  *" aarch64-w64-"*) echo aarch64-pc-windows-gnullvm ;;
  *" x86_64-w64-"*) echo x86_64-pc-windows-gnu ;;
esac
