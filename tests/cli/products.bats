#!/usr/bin/env bats
# Which instructions a CPU's matrix products use, how ranks agree on them, and how threads share the
# experts'.
# shellcheck disable=SC2154 # Bats sets output
load helpers

# write_run MODEL VARS SAMPLES LENGTH
write_run() {
  cat >run.cfg <<END
model = { use = "$1"; vars = { vocab = 259; depth = 1; $2 }; };
data = { train = "$SOURCE/HACKING.md"; tokenizer = "bytes"; seq_len = $4; };
train = { steps = 2; batch = $3; micro_batches = 1; };
optimizer = { type = "sgd"; lr = 0.5; };
END
}

# Large enough for AMX, but that k and v are narrower than its tile.
write_llama() { write_run llama "width = 64; heads = 4; kv_heads = 1; ffn = 128;" 8 16; }

# Where the processor has only AVX-512, this program emulates AMX or bf16 instructions, slowly.
use_amx() { export PROGRAM=apt-train-faulty EMULATE_AMX=1; }
use_bf16() { export PROGRAM=apt-train-faulty EMULATE_BF16=1; }

needs_amx() {
  use_amx
  write_llama
  run -0 train amx 1 run.cfg
  [[ $output == *"with AMX"* ]] || skip "this processor has no AVX-512, or this build no AMX"
}

# train_unlike FOLDER VARIABLE=VALUE [ARGUMENT...]: on two ranks, with that for the second alone
train_unlike() {
  local command=("${PROGRAM:-apt-train}" -c run.cfg -o "$1" "${@:3}")
  launch_ranks -n 1 "${command[@]}" : -n 1 env "$2" "${command[@]}"
}

@test "APT_TRAIN_GEMM=fma keeps products of every type to FMAs, and other words are refused" {
  use_amx
  write_llama
  APT_TRAIN_GEMM=fma run -0 train half 1 run.cfg amp.level=O1
  said "device:" "built-in fp32 products"
  [[ $output != *"with AMX"* ]]
  APT_TRAIN_GEMM=blas run -2 train refused 1 run.cfg
  said "APT_TRAIN_GEMM" "the choices are fma and onednn"
}

@test "AMX gives the FMAs' result to rounding, and is used only if every rank can" {
  needs_amx
  APT_TRAIN_GEMM=fma train fma 1 run.cfg
  same_to_rounding amx fma
  run -1 identical amx fma

  run -0 train_unlike mixed APT_TRAIN_GEMM=fma -s parallel.mp=2
  said "note:" "all keep to fp32 FMAs"
  [[ $output != *"with AMX"* ]]
  APT_TRAIN_GEMM=fma train both 2 run.cfg parallel.mp=2
  identical mixed both
}

# One rank has oneDNN's bf16 products, or on AMD our own, and the other has neither.
@test "ranks that would multiply bf16 in different ways all keep to FMAs" {
  use_bf16
  write_llama
  run -0 train alike 2 run.cfg parallel.mp=2 amp.level=O1
  [[ $output == *"bf16 products"* ]] || skip "this processor has no AVX-512, or this build no oneDNN"

  run -0 train_unlike mixed APT_TRAIN_GEMM=fma -s parallel.mp=2 -s amp.level=O1
  said "device:" "built-in fp32 products"
  APT_TRAIN_GEMM=fma train both 2 run.cfg parallel.mp=2 amp.level=O1
  identical mixed both
}

@test "ranks with different instruction sets all keep to the least" {
  write_llama
  run -0 train_unlike mixed APT_TRAIN_ISA=baseline -s parallel.mp=2
  said "note:" "all keep to baseline"
  APT_TRAIN_ISA=baseline run -0 train both 2 run.cfg parallel.mp=2
  [[ $output != *"round alike"* ]]
  identical mixed both
}

@test "oneDNN's products on only some ranks are refused" {
  write_llama
  APT_TRAIN_GEMM=onednn run train both 2 run.cfg parallel.mp=2
  [[ $output != *"has no oneDNN"* ]] || skip "this build has no oneDNN"
  [ "$status" = 0 ]
  run -2 train_unlike mixed APT_TRAIN_GEMM=onednn -s parallel.mp=2
  said "APT_TRAIN_GEMM" "must be set on all CPU ranks"
}

# The norms' gradients are large enough for two threads.
@test "the ranks of a mesh take the same threads, and those of other stages keep theirs" {
  write_run llama "width = 512; heads = 4; ffn = 64; tied = true;" 4 32
  export OMP_NUM_THREADS=2
  run -0 train_unlike mixed OMP_NUM_THREADS=1 -s parallel.mp=2
  said "note:" "differ in their threads" "keep to 1"
  OMP_NUM_THREADS=1 train both 2 run.cfg parallel.mp=2
  identical mixed both

  run -0 train_unlike stages OMP_NUM_THREADS=1 -s parallel.pp=2
  said "device:" "2 threads"
  run -0 train_unlike exact OMP_NUM_THREADS=1 -s parallel.mp=2 -s train.exact=true
  said "device:" "2 threads"
}

@test "a lesser instruction set keeps bf16 products from oneDNN" {
  use_bf16
  write_llama
  run -0 train best 1 run.cfg amp.level=O1
  [[ $output == *"bf16 products"* ]] || skip "this processor has no AVX-512, or this build no oneDNN"
  APT_TRAIN_ISA=avx2 run -0 train lesser 1 run.cfg amp.level=O1
  said "device:" "built-in fp32 products"
}

@test "narrow siblings round alike, whether or not they are one product" {
  use_amx
  write_llama
  for rank in 0 16; do
    settings=()
    [ $rank = 0 ] || settings=(lora.rank="$rank")
    train "kept-$rank" 1 run.cfg "${settings[@]}"
    for layer in attn.k mlp.up; do
      train "$layer-$rank" 1 run.cfg "${settings[@]}" parallel.recompute="block.*.$layer"
      identical "$layer-$rank" "kept-$rank"
    done
  done
}

@test "plan's times count AMX, and its choices do not" {
  needs_amx
  local plan=("$PROGRAM" plan -c "$CASES/gpt2/wide.cfg" -n 2 --json)
  "${plan[@]}" >amx.json
  APT_TRAIN_GEMM=fma "${plan[@]}" >fma.json
  jq -es '.[0].step_ms < (.[1].step_ms | numbers) and .[0].stages == .[1].stages' amx.json fma.json
}

# Each expert has two blocks of rows, and features enough to be cut. Unless the run is exact only the
# experts learn, since other gradients may depend on the threads.
@test "experts give the same bits, whether threads share them or take their own" {
  write_run moe "width = 34; heads = 1; experts = 5; top = 4; ffn = 300;" 32 64
  local frozen='train.freeze=["embed","*norm","block.*.attn","block.*.mlp.norm","block.*.mlp.router","head"]'
  for settings in "$frozen" "$frozen amp.level=O2" train.exact=true \
    "lora.rank=32 lora.dropout=0.2 lora.layers=block.*.mlp.experts.*"; do
    read -ra words <<<"$settings"
    for threads in 1 2 7; do
      rm -rf "on-$threads"
      train "on-$threads" 1 run.cfg "${words[@]}" train.threads=$threads
    done
    identical on-2 on-1
    identical on-7 on-1
  done
}

# 18,432 rows of 2,048 results are three rounds.
@test "experts that are dealt to threads add their results up over several rounds" {
  write_run moe "width = 2048; heads = 1; head_size = 8; ffn = 4; experts = 8; top = 8;" 36 64
  train rounds 1 run.cfg train.threads=2
  train once 1 run.cfg train.micro_batches=3
  same_to_rounding rounds once
}

# A round has several experts in the first model, and part of one in the second.
@test "experts too large for a thread add their results up over several rounds" {
  for sizes in "experts = 7; top = 3;" "experts = 2; top = 2;"; do
    write_run moe "width = 4; heads = 1; ffn = 4100; $sizes" 25 64
    rm -rf rounds once
    train rounds 1 run.cfg train.threads=2
    train once 1 run.cfg train.micro_batches=5
    same_to_rounding rounds once
  done
}
