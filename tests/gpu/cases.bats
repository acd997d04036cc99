#!/usr/bin/env bats
# The reference cases on real GPUs. tests/gpu/run starts this.
load helpers

# near TYPE RANKS CASE [KEY=VALUE]...: 16-bit steps are near PyTorch's in float64, with cuDNN trusted.
near() {
  local type=$1 ranks=$2 name=$3
  shift 3
  run -0 train run "$ranks" "$name/run.cfg" checkpoint.keep=none "${gpu[@]}" amp.dtype="$type" "$@"
  [[ $output != *warning* && $output != *"without cuDNN"* ]]
  follows run/metrics.jsonl "$CASES/$name/expected.jsonl" "$type"
}

@test "gpt2" { matches 1 gpt2 "${gpu[@]}"; }
@test "llama" { matches 1 llama "${gpu[@]}" train.micro_batches=3; }
@test "mlp" { matches 1 mlp "${gpu[@]}"; }
@test "masked" { matches 1 masked "${gpu[@]}" train.micro_batches=4; }
@test "gpt2 in bf16" { near bf16 1 gpt2 amp.level=O1; }
@test "llama in fp16" { near fp16 1 llama amp.level=O2 amp.loss_scale=1024; }

@test "gpt2 on 8 ranks" {
  matches 8 gpt2 "${gpu[@]}" parallel.{mp,dp,pp}=2 parallel.zero=3 parallel.sequence=true
}

@test "llama on uneven ranks, in bf16" { near bf16 3 llama amp.level=O2 parallel.mp=3; }

@test "a CPU stage feeds a GPU stage" {
  matches 2 llama "${gpu[@]}" 'parallel.meshes=({device="cpu";},{device="cuda";})'
}

@test "dropout is the CPU's" {
  train gpu 1 gpt2/seeded.cfg "${gpu[@]}"
  train cpu 1 gpt2/seeded.cfg train.device=cpu
  same_to_rounding gpu cpu
}

@test "a resumed run in bf16 has the same bits" {
  train whole 1 llama/run.cfg "${gpu[@]}" amp.level=O2
  train parts 1 llama/run.cfg "${gpu[@]}" amp.level=O2 --stop-at=4
  train parts 1 llama/run.cfg "${gpu[@]}" amp.level=O2
  same_bits parts whole
}

@test "packed examples in bf16 are near the CPU's, with cuDNN trusted" {
  local run=(dropout/run.cfg model.vars.attention_dropout=0)
  train cpu 1 "${run[@]}" train.device=cpu
  run -0 train gpu 1 "${run[@]}" "${gpu[@]}" amp.level=O2
  [[ $output != *warning* && $output != *"without cuDNN"* ]]
  follows gpu/metrics.jsonl cpu/metrics.jsonl bf16
}

@test "packed examples get the release's dropout masks" { matches 1 dropout "${gpu[@]}"; }
