#!/usr/bin/env bats
# The emulated kernels against the reference. .ci/sanitize runs this too.
load ../cli/helpers
load ../cli/emulator

@test "selftest finds every GPU kernel right" {
  run -0 "$PROGRAM" selftest --device cuda
  said "cuda, an emulated GPU"
  said "attention_grad" "ok"
}
