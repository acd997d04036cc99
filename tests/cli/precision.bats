#!/usr/bin/env bats
# 16-bit training, the loss scale, and numbers that are not finite.
load helpers

@test "O1 and O2 follow fp32, and are not it" {
  train o1 1 gpt2/run.cfg amp.level=O1
  follows o1/metrics.jsonl "$CASES/gpt2/expected.jsonl" bf16
  differ o1/metrics.jsonl "$CASES/gpt2/expected.jsonl"
  train o2 8 llama/run.cfg amp.level=O2 amp.dtype=fp16 amp.loss_scale=1024 parallel.mp=2 parallel.dp=2 parallel.pp=2
  follows o2/metrics.jsonl "$CASES/llama/expected.jsonl" fp16
}

@test "with its products black-listed, O1 is fp32" {
  matches 1 mlp amp.level=O1 amp.black=linear
}

# The fp32 numbers of one tensor of a one-rank checkpoint.
numbers_of() {
  local file=$1/rank-00000.safetensors length begin end
  length=$(od -An -tu8 -N8 "$file")
  read -r begin end < <(header_of "$file" | jq -r ".[\"$2\"].data_offsets | join(\" \")")
  od -An -v -tf4 -j $((8 + length + begin)) -N $((end - begin)) "$file"
}

@test "small updates reach bf16 weights' masters, also across a resume" {
  local settings=(amp.level=O2 amp.white=layer_norm optimizer.lr=1e-4 train.steps=100)
  train whole 1 gpt2/seeded.cfg "${settings[@]}"
  train parts 1 gpt2/seeded.cfg "${settings[@]}" --stop-at=50
  train parts 1 gpt2/seeded.cfg "${settings[@]}"
  cmp whole/step-00000100/rank-00000.safetensors parts/step-00000100/rank-00000.safetensors
  numbers_of parts/step-00000100 norm.weight | jq -es 'length == 48 and all(isnormal and . != 1 and (. - 1 | fabs) < 0.02)'
}

@test "a run resumes at another level" {
  train run 1 gpt2/run.cfg --stop-at=4
  train run 1 gpt2/run.cfg amp.level=O2 amp.dtype=fp16 amp.loss_scale=512
  follows run/metrics.jsonl "$CASES/gpt2/expected.jsonl" fp16
  holds run '.[3].loss_scale == null and .[4].loss_scale == 512'
}

@test "an overflow in a middle stage alone skips the step on all ranks" {
  # Only fc1 works in fp16, so only its stage overflows; no gradient is needed before it.
  local settings=('parallel.cuts=["fc1","fc2"]' train.freeze=fc0 amp.level=O1 amp.dtype=fp16
    'amp.black=["fc0","tanh","fc2","fc3"]' optimizer.momentum=0.9 checkpoint.every=1 checkpoint.keep=all)
  train run 3 mlp/run.cfg "${settings[@]}" amp.loss_scale=1e12 train.steps=2
  holds run 'all(.skipped and .grad_norm == null) and map(.loss_scale) == [1e12, 5e11]'
  for rank in 0 1 2; do cmp run/step-0000000{1,2}/rank-0000$rank.safetensors; done
  untrained=$(apt-train eval -c "$CASES/mlp/run.cfg")
  prints "$untrained" apt-train eval run -c "$CASES/mlp/run.cfg"
}

@test "the scale grows, and is restored by a resume" {
  local settings=(amp.level=O1 amp.dtype=fp16 amp.loss_scale=8 amp.growth_interval=3)
  train run 1 mlp/run.cfg "${settings[@]}" --stop-at=5
  train run 1 mlp/run.cfg "${settings[@]}"
  holds run 'map(.loss_scale) == [8, 8, 8, 16, 16, 16, 32, 32, 32, 64]'
}

write_explosive_model() {
  cat >explosive.cfg <<EOF
extends = "$CASES/mlp/run.cfg";
model = { load = ""; layers = (
  { name = "first"; op = "linear"; in = "x"; size = 8; init = 1; },
  { name = "culprit"; op = "scale"; by = $1; },
  { name = "last"; op = "linear"; size = 10; },
  { op = "mse"; in = ["last", "y"]; }); };
checkpoint = { every = 1; keep = "all"; };
EOF
}

@test "a loss that is not finite ends the run and names the first bad layer" {
  write_explosive_model 3e38
  run -1 train run 2 explosive.cfg parallel.cuts=last
  said "step 1" "not finite" "culprit"
  run -1 compgen -G "run/step-*"
}

@test "overflow that never ends stops the run and names the layer" {
  write_explosive_model 1e6
  run -1 train run 1 explosive.cfg amp.level=O2 amp.dtype=fp16 amp.loss_scale=4
  said "loss scale of 1" "culprit"
  holds run 'map(.loss_scale) == [4, 2]'
}

@test "weights that overflow in the update are not saved" {
  run -1 train run 1 mlp/run.cfg optimizer.lr=1e300 train.steps=1
  said "not finite, so it was not saved"
  run -1 compgen -G "run/step-*"
}

@test "optimizer state that overflows is not saved" {
  write_explosive_model 1e12
  run -1 train run 1 explosive.cfg optimizer.type=adamw optimizer.lr=1e-3
  said "optimizer's state" "not finite"
  run -1 compgen -G "run/step-*"
}

@test "fp16 resumes at every step, through skips and growth" {
  local settings=(amp.level=O2 amp.dtype=fp16 amp.loss_scale=1048576 amp.growth_interval=2) step
  train whole 1 gpt2/seeded.cfg "${settings[@]}"
  holds whole 'any(.skipped) and any(.skipped | not)'
  for step in {1..10}; do train parts 1 gpt2/seeded.cfg "${settings[@]}" --stop-at="$step"; done
  local steps='map([.loss, .loss_scale, .skipped])'
  holds parts "$steps == $(jq -cs "$steps" whole/metrics.jsonl)"
  cmp {whole,parts}/step-00000010/rank-00000.safetensors
}

@test "a frozen weight in 16 bits has no master, and its checkpoints keep all its bits" {
  local frozen='train.freeze=["embed","block.0"]' type
  parameter_bytes() { apt-train plan -c "$CASES/llama/run.cfg" -n 1 -s amp.level=O2 "$@" --json | jq -e '.ranks[0].parameter_bytes'; }
  [ $(($(parameter_bytes) - $(parameter_bytes -s train.freeze=embed))) = $((4 * 101 * 48)) ]

  train exact 1 llama/run.cfg "$frozen" --stop-at=1
  apt-train export exact --to exact.hf
  for type in bf16 fp16; do
    train "$type" 4 llama/run.cfg "$frozen" amp.level=O2 amp.dtype="$type" parallel.{mp,dp}=2 parallel.zero=3 checkpoint.every=2 --stop-at=5
    train "$type" 3 llama/run.cfg "$frozen" amp.level=O2 amp.dtype="$type" parallel.mp=3
    apt-train export "$type" --to "$type.hf"
    for name in model.embed_tokens.weight model.layers.0.{mlp.down_proj,self_attn.k_proj}.weight; do
      prints "$(tensor_bytes exact.hf "$name")" tensor_bytes "$type.hf" "$name"
    done
  done
  [ -z "$(find . -name '.frozen*')" ]
}

@test "a product that is fused with a sum may read a weight that is kept in 16 bits" {
  local level frozen='train.freeze=["block.*.attn","block.1.mlp"]'
  train exact 1 llama/run.cfg "$frozen" train.steps=2
  for level in O1 O2; do
    train "$level" 1 llama/run.cfg "$frozen" train.steps=2 amp.level="$level"
    follows "$level/metrics.jsonl" exact/metrics.jsonl bf16
    run -0 apt-train eval "$level" -c "$CASES/llama/run.cfg" -s amp.level="$level"
  done
}
