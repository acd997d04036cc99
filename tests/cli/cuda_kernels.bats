#!/usr/bin/env bats
# The emulated kernels against the reference. This is the slowest test, so it has a file to itself.
load helpers
load emulator

@test "selftest finds every GPU kernel right" {
  run -0 "$PROGRAM" selftest --device cuda
  said "cuda, an emulated GPU"
  said "attention_grad" "ok"
}
