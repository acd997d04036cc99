#!/usr/bin/env bats
# The unit tests of all kernels, with AMX. Where it is emulated, each of its instructions takes a signal.
load ../cli/helpers

@test "every kernel matches the reference with AMX" {
  grep -q avx512vl /proc/cpuinfo || skip "this processor has no AVX-512"
  grep -q HAVE_AMX=1 "$BUILD/Makefile" || skip "this build has no AMX"
  EMULATE_AMX=1 unit-tests 'kernels_match*'
}
