# For files whose tests all run on the emulated GPU.

setup() {
  use_emulator
  enter_test_folder
}

# short FOLDER RANKS CASE [KEY=VALUE]...: three steps.
short() { train "$@" train.steps=3 checkpoint.keep=none; }

# like_cpu RANKS CASE [KEY=VALUE]...
like_cpu() {
  local ranks=$1 config=$2
  shift 2
  rm -rf gpu
  [ -d cpu ] || short cpu 1 "$config" train.device=cpu || return
  short gpu "$ranks" "$config" "$@" && same_to_rounding gpu cpu
}

# tallied LIBRARY FILE: the flops that the emulator has counted there.
tallied() { jq -es "map(.$1 // 0) | add" "$2"; }
