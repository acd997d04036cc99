#!/usr/bin/env bats
# Muon, beside torch.optim.Muon in float64.
load helpers

LLAMA=$CASES/hf/llama/muon.jsonl

# like_pytorch RANKS [KEY=VALUE]...
like_pytorch() {
  rm -rf run
  train run "$1" hf/muon.cfg checkpoint.keep=none "${@:2}" && agree run/metrics.jsonl "$LLAMA" 1e-5 2e-5
}

@test "Muon is PyTorch's, and leaves tables, vectors and a head, tied or not, to AdamW" {
  like_pytorch 1
  train tied 1 hf/muon.cfg model.load="$CASES/hf/qwen2"
  agree tied/metrics.jsonl "$CASES/hf/qwen2/muon.jsonl" 1e-5 2e-5
}

@test "Muon gives the same on replicas, and on uneven pieces that overlap" {
  like_pytorch 2 parallel.dp=2 parallel.zero=0
  APT_TRAIN_UNBUFFERED=1 like_pytorch 6 parallel.mp=3 parallel.dp=2 parallel.zero=3
}

@test "Muon resumes under another layout" {
  train run 3 hf/muon.cfg parallel.dp=3 parallel.zero=0 --stop-at=1
  header_of run/step-00000001/rank-00000.safetensors | grep -F momentum_buffer/block.0.mlp.up.weight
  train run 4 hf/muon.cfg parallel.dp=2 parallel.pp=2 parallel.zero=1
  agree run/metrics.jsonl "$LLAMA" 1e-5 2e-5
}

@test "a group's Muon is the run's, and its rate and decay reach Muon" {
  train run 1 hf/muon.cfg optimizer.type=adamw optimizer.lr=0.005 optimizer.weight_decay=9 'optimizer.groups=(
    { parameters = ["*"]; lr_scale = 2; weight_decay = 0; },
    { parameters = ["embed", "head"]; lr_scale = 2; weight_decay = 0.5; },
    { parameters = ["block.*.*.*.weight"]; type = "muon"; lr_scale = 2; weight_decay = 0.5; },
    { parameters = ["block.*.*.norm"]; lr_scale = 2; weight_decay = 0; })'
  agree run/metrics.jsonl "$LLAMA" 1e-5 2e-5
}

@test "Muon trains adapters, whose A starts with no gradient, alike in any layout" {
  local lora=(model.load="$CASES/hf/gpt2" lora.rank=3 checkpoint.keep=none)
  run -0 train one 1 hf/muon.cfg "${lora[@]}"
  said "note: optimizer.eps has no effect"
  train run 4 hf/muon.cfg "${lora[@]}" parallel.mp=2 parallel.dp=2 parallel.zero=3
  same_to_rounding run one
  train adamw 1 hf/muon.cfg "${lora[@]}" optimizer.type=adamw
  differ one/metrics.jsonl adamw/metrics.jsonl
}

@test "in fp16, a step that overflows moves neither Muon's weights nor its momentum" {
  local settings=(amp.level=O2 amp.dtype=fp16 checkpoint.every=1 checkpoint.keep=all parallel.dp=2 parallel.zero=1)
  train run 2 hf/muon.cfg "${settings[@]}" amp.loss_scale=1e12 train.steps=2
  holds run 'all(.skipped)'
  for rank in 0 1; do cmp run/step-0000000{1,2}/rank-0000$rank.safetensors; done
  train clean 2 hf/muon.cfg "${settings[@]}" amp.loss_scale=64
  follows clean/metrics.jsonl "$LLAMA" bf16
}

@test "Muon runs on the emulated GPU" {
  use_emulator
  like_pytorch 4 parallel.mp=2 parallel.dp=2 parallel.zero=1
  train half 1 hf/muon.cfg amp.level=O2 amp.dtype=fp16 amp.loss_scale=64 # which iterates in bf16
  follows half/metrics.jsonl "$LLAMA" bf16
}

@test "Muon that no matrix would get is refused in a group, and noted for the run" {
  run -2 train run 1 hf/muon.cfg 'optimizer.groups=({ parameters = ["head", "norm"]; type = "muon"; })'
  said "this group has no matrix for muon"
  run -2 train run 1 hf/muon.cfg optimizer.momentum=0.9
  said "optimizer.momentum has no effect" muon
  run -0 train run 1 hf/muon.cfg train.freeze=block
  said "note: optimizer.type has no effect" Muon
}

@test "a key that no parameter's optimizer reads gets a note" {
  run -0 train all 1 hf/muon.cfg
  [[ $output != *"no effect"* ]]
  run -0 train decayed 1 hf/muon.cfg 'optimizer.groups=({ parameters = ["*"]; type = "sgd"; weight_decay = 0; })'
  said "note: optimizer.eps has no effect" AdamW
  said "note: optimizer.weight_decay has no effect"
  run -0 train still 1 hf/run.cfg optimizer.momentum=0.9 'optimizer.groups=({ parameters = ["*"]; type = "muon"; })'
  said "note: optimizer.momentum has no effect" SGD
}
