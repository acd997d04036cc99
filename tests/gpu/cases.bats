#!/usr/bin/env bats
# The reference cases on real GPUs. tests/gpu/run starts this.
load helpers
gpu=(train.device=cuda train.timeout=60)

# near TYPE RANKS CASE [KEY=VALUE]...: 16-bit steps are near PyTorch's in float64, with cuDNN trusted.
near() {
  local type=$1 ranks=$2 name=$3
  shift 3
  run -0 train run "$ranks" "$name/run.cfg" checkpoint.keep=none "${gpu[@]}" amp.dtype="$type" "$@"
  [[ $output != *warning* && $output != *"without cuDNN"* ]]
  follows run/metrics.jsonl "$CASES/$name/expected.jsonl" "$type"
}

# attends POSITIONS HEADS HEAD_SIZE SETTINGS: through cuDNN, a layer with one key head follows fp32.
attends() {
  for _ in {1..40}; do cat "$CASES/gpt2/train.bin"; done >ids.u16
  cat >attention.cfg <<END
model = { layers = ({ op = "embedding"; in = "tokens"; rows = 101; size = $(($2 * $3)); init = 1; },
  { name = "k"; op = "linear"; size = $3; init = 0.1; },
  { name = "v"; op = "linear"; in = "embedding"; size = $3; init = 0.1; },
  { op = "attention"; in = ["embedding", "k", "v"]; head_size = $3; $4 },
  { op = "linear"; size = 101; init = 0.1; }, { op = "cross_entropy"; in = ["linear", "targets"]; }); };
data = { train = "ids.u16"; seq_len = $1; };
train = { batch = 1; steps = 3; };
optimizer = { type = "sgd"; lr = 0.1; };
checkpoint = { keep = "none"; };
END
  train full 1 attention.cfg "${gpu[@]}"
  run -0 train half 1 attention.cfg "${gpu[@]}" amp.level=O2
  [[ $output != *warning* && $output != *"without cuDNN"* ]]
  follows half/metrics.jsonl full/metrics.jsonl bf16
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

@test "cp splits heads and ranges of queries, with cuDNN trusted" {
  local run=(gpt2/seeded.cfg model.vars.{dropout=0,width=48,heads=3,context=512} data.seq_len=512 data.valid= train.{steps=3,batch=1})
  train cpu 1 "${run[@]}" train.device=cpu
  for cp in 2 3; do
    train "$cp" "$cp" "${run[@]}" "${gpu[@]}" amp.level=O2 parallel.cp="$cp" 2>log
    run -1 grep -E 'cuDNN (is not|does not|gives)|without cuDNN' log
    follows "$cp/metrics.jsonl" cpu/metrics.jsonl bf16
  done
}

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

@test "Qwen3.5" {
  train run 1 hf/run.cfg model.load="$CASES/hf/qwen3_5" "${gpu[@]}"
  agree run/metrics.jsonl "$CASES/hf/qwen3_5/expected.jsonl" 1e-5 2e-5
}

@test "experts, with their balance, and through an all-to-all" {
  train run 1 hf/balance.cfg "${gpu[@]}"
  agree run/metrics.jsonl "$CASES/hf/olmoe/balance.jsonl" 1e-5 2e-5
  train two 2 hf/balance.cfg "${gpu[@]}" parallel.ep=2 parallel.dispatch=all-to-all
  same_to_rounding two run
}

@test "small experts in fp16 go through one grouped call, and repeat" {
  local half=(hf/run.cfg model.load="$CASES/hf/mixtral" "${gpu[@]}" amp.level=O2 amp.dtype=fp16 amp.loss_scale=256)
  run -0 train half 1 "${half[@]}"
  [[ $output != *"will be slow"* ]]
  agree <(sed 1q half/metrics.jsonl) <(sed 1q "$CASES/hf/mixtral/expected.jsonl") 1e-3 1e-2
  train again 1 "${half[@]}"
  same_bits again half
}

@test "the delta rule's long memories follow the CPU, also on tensor cores, and repeat" {
  train cpu 1 delta/run.cfg train.device=cpu
  train full 1 delta/run.cfg "${gpu[@]}"
  same_to_rounding full cpu
  train half 1 delta/run.cfg "${gpu[@]}" amp.level=O2
  follows half/metrics.jsonl cpu/metrics.jsonl bf16
  train again 1 delta/run.cfg "${gpu[@]}" amp.level=O2
  same_bits again half
}

@test "packed examples get the release's dropout masks" { matches 1 dropout "${gpu[@]}"; }

@test "attention in a window" { attends 2048 4 64 "window = 300;"; }
@test "attention whose backward pass takes tiles" { attends 8192 4 128 ""; }
@test "attention whose backward pass takes tiles of a window" { attends 8192 4 128 "window = 4096;"; }
@test "attention with heads of 256" { attends 1024 2 256 "window = 512;"; }
