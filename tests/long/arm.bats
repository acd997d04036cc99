#!/usr/bin/env bats
# aarch64, cross-built and run under qemu, beside this x86-64 host's build. It needs Debian, and:
#   ./bootstrap install-packages gcc-aarch64-linux-gnu libc6-dev-arm64-cross qemu-user mmdebstrap
# The first run unpacks Debian's arm64 libraries into build/aarch64/root, and builds beside them.
# The tests then take about four minutes of one core.
# qemu shows neither a processor's speed nor its weaker order of memory accesses.
# shellcheck disable=SC2154 # Bats sets output
load ../cli/helpers
load needs

ARM=$BUILD/aarch64

# Those that bootstrap asks for. Absolute links would lead out of the folder.
unpack_libraries() {
  local packages link
  packages=$(grep -oE '[a-z0-9-]+-dev\b' "$SOURCE/bootstrap" | paste -sd,)
  rm -rf "$ARM/partial"
  # shellcheck disable=SC1091
  mmdebstrap --quiet --variant=extract --skip=check/qemu --architectures=arm64 --include="$packages" \
    "$(. /etc/os-release && echo "$VERSION_CODENAME")" "$ARM/partial"
  find "$ARM/partial" -type l -lname '/*' | while read -r link; do
    ln -sfnr "$ARM/partial$(readlink "$link")" "$link"
  done
  mv "$ARM/partial" "$ARM/root"
}

cross_build() {
  local libraries=$ARM/root/usr/lib/aarch64-linux-gnu PATH=/usr/lib/ccache:$PATH
  [ -f Makefile ] || "$SOURCE/configure" --quiet --host=aarch64-linux-gnu --enable-werror --without-cuda \
    CC="aarch64-linux-gnu-gcc --sysroot=$ARM/root" CFLAGS=-O2 \
    LDFLAGS="-Wl,-rpath-link,$libraries:$ARM/root/lib/aarch64-linux-gnu" \
    PKG_CONFIG="env PKG_CONFIG_SYSROOT_DIR=$ARM/root pkg-config" \
    PKG_CONFIG_LIBDIR="$libraries/pkgconfig:$ARM/root/usr/share/pkgconfig"
  make -s -j "$(nproc)" all-local apt-train unit-tests
}

TOOLS=(aarch64-linux-gnu-gcc qemu-aarch64 mmdebstrap)

setup() {
  needs "${TOOLS[@]}"
  enter_test_folder
}

setup_file() {
  if lacks "${TOOLS[@]}"; then return; fi
  mkdir -p "$ARM"
  cd "$ARM" || return
  [ -d root ] || unpack_libraries
  cross_build
  printf '#!/bin/sh\nexec qemu-aarch64 "%s" "$@"\n' "$ARM/apt-train" >emulated
  chmod +x emulated
  export SOURCE QEMU_LD_PREFIX=$ARM/root QEMU_CPU=neoverse-n1
  # The host's mpirun lays out its shared memory otherwise, and qemu lacks process_vm_readv.
  export PMIX_MCA_gds=hash OMPI_MCA_btl_vader_single_copy_mechanism=none
}

# arm HELPER...: with the emulated program.
arm() { PROGRAM=$ARM/emulated "$@"; }

# as_on_the_host CASE [KEY=VALUE]...: under train.exact.
as_on_the_host() {
  rm -rf host neon
  train host 1 "$@" train.exact=true
  APT_TRAIN_CACHE=$PWD/neon-cache arm train neon 1 "$@" train.exact=true
  identical neon host
}

# Wide and long enough for two leaves in each kind of sum, and ragged in every tile.
write_wide() {
  cat >wide.cfg <<END
model = { use = "$1"; vars = { vocab = 301; width = 36; depth = 1; heads = 2; ffn = 275; $2 }; };
data = { train = "$SOURCE/HACKING.md"; tokenizer = "bytes"; seq_len = 270; };
train = { steps = 2; batch = 1; };
optimizer = { lr = 1e-2; clip = 0.1; };
END
}

@test "the summary names NEON, and APT_TRAIN_ISA chooses between it and the baseline" {
  run -0 arm train neon 1 mlp/run.cfg train.steps=1
  said "cpu, neon, 1 thread"
  APT_TRAIN_ISA=baseline run -0 arm matches 1 mlp
  said "cpu, baseline, 1 thread"
  APT_TRAIN_ISA=avx2 run -2 arm train avx2 1 mlp/run.cfg
  said 'cannot run "avx2"' "its best is neon"
}

@test "a plan for NEON is an estimate, and a faster one than for the baseline" {
  local plan=("$ARM/emulated" plan -c "$CASES/gpt2/wide.cfg" -n 1)
  run -0 "${plan[@]}"
  said "with neon" "not measured, so times are estimates"
  "${plan[@]}" --json >neon.json
  APT_TRAIN_ISA=baseline "${plan[@]}" --json | jq -es '.[0].step_ms > (.[1].step_ms | numbers)' - neon.json
}

@test "the inner tiles multiply by element, and spill no vector" {
  local file
  # Prints the vector accesses to the stack in each unbroken run of 8 x 24 FMAs.
  for file in gemm/libneon_a-{group,exact_tile} libneon_a-attention recurrent/libneon_a-sheets images/libneon_a-winograd; do
    aarch64-linux-gnu-objdump -d --no-show-raw-insn "$ARM/src/backend/cpu/isa/$file.o" | awk '
      $2 == "fmla" && $NF ~ /\]$/ { fmas++ }
      fmas && $3 ~ /^[qds][0-9]/ && /\[sp/ { spills++ }
      $2 ~ /^(b|b\..*|[ct]bn?z|ret)$/ { if (fmas >= 8 * 24) print spills + 0; fmas = spills = 0 }' |
      jq -es 'length > 0 and all(. == 0)'
  done
}

@test "the kernels match the reference" {
  local name
  for name in subnormal_results '*_rounded_once' every_fp16_number vector_functions activations_hold \
    kernels_match_{across_blocks,in_{16_bits,experts,the_fused_head,the_general_ops}} \
    kernels_match_on_{any_window,long_memories,packed_examples}; do
    OMP_WAIT_POLICY=passive qemu-aarch64 "$ARM/unit-tests" "$name*"
  done
}

@test "runs match PyTorch" {
  local model
  arm matches 1 conv train.threads=2
  for model in gpt2 mixtral qwen3_5; do
    arm train "$model" 1 hf/run.cfg model.load="$CASES/hf/$model"
    agree "$model/metrics.jsonl" "$CASES/hf/$model/expected.jsonl" 1e-5 2e-5
  done
}

@test "two ranks match PyTorch through their windows, with pages of 64 KiB" {
  QEMU_PAGESIZE=65536 run -0 arm matches 2 mlp parallel.mp=2
  [[ $output != *"through MPI alone"* ]]
}

@test "exact runs have the host's bits" {
  write_wide llama "kv_heads = 1; qk_norm = true; attention_dropout = 0.1;"
  as_on_the_host wide.cfg train.threads=2
  write_wide moe "experts = 3; balance = 0.1; shared_ffn = 20; shared_gate = true;"
  as_on_the_host wide.cfg optimizer.type=muon amp.level=O2 data.seq_len=50
    as_on_the_host hf/run.cfg model.load="$CASES/hf/gemma2" lora.rank=2 model.storage=nf4
  as_on_the_host hf/run.cfg model.load="$CASES/hf/qwen3_5"

  # Without the key, this comparison fails.
  train plain 1 hf/run.cfg model.load="$CASES/hf/qwen3_5"
  run -1 identical neon plain
}

@test "an exact run in fp16 moves to two Arm ranks and back, with no trace" {
  local fp16=(gpt2/seeded.cfg train.exact=true amp.level=O2 amp.dtype=fp16 amp.loss_scale=4e6
    model.vars.depth=1 train.batch=2)
  train whole 1 "${fp16[@]}"
  holds whole '.[0].skipped and (.[7].skipped | not)'
  train moved 1 "${fp16[@]}" --stop-at=2
  arm train moved 2 "${fp16[@]}" parallel.mp=2 --stop-at=8
  train moved 1 "${fp16[@]}"
  identical moved whole
}

@test "text beyond ASCII has the host's ids" {
  printf 'Zoë ate ½ a crêpe in 東京 🙂\n%.0s' {1..9} >text.txt
  cat >text.cfg <<END
model = { use = "llama"; vars = { vocab = 277; width = 8; depth = 1; heads = 1; ffn = 8; }; };
data = { train = "text.txt"; tokenizer = "$CASES/tokenizer"; seq_len = 30; };
train = { steps = 2; batch = 2; };
optimizer = { lr = 1e-2; };
END
  as_on_the_host text.cfg
}
