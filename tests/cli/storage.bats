#!/usr/bin/env bats
# model.storage: frozen weights in 16 bits, int8 and NF4.
load helpers

# A Llama whose rows have several blocks, and whose pieces end within them.
write_base() {
  cat >wide.cfg <<END
model = { use = "llama"; vars = { vocab = 257; width = 72; depth = 2; heads = 6; kv_heads = 2; ffn = 200; }; };
data = { train = "$CASES/llama/train.bin"; valid = "$CASES/llama/valid.bin"; format = "u16"; seq_len = 16; };
train = { steps = 3; batch = 4; };
optimizer = { type = "sgd"; lr = 0.5; };
END
  train first 1 wide.cfg
  apt-train export first --to base "$@"
}

tune() { train "$1" "$2" wide.cfg model.load=base lora.rank=2 "${@:3}"; }
score() { apt-train eval "$@" -c wide.cfg --json --quiet | jq .valid_loss; }
scores_as() { holds "$1" "(.[-1].valid_loss - $(score "${@:2}") | fabs) < 2e-6"; }
weight_bytes() { apt-train plan -c wide.cfg -n 1 -s model.load=base -s lora.rank=2 --json "$@" | jq '.ranks[0].parameter_bytes'; }

@test "a quantized base has the same codes under every layout" {
  write_base
  tune plain 1
  for storage in nf4 int8; do
    tune "$storage" 1 model.storage="$storage"
    differ "$storage/metrics.jsonl" plain/metrics.jsonl
  done
  tune split 6 model.storage=nf4 parallel.mp=3 parallel.dp=2 parallel.zero=3 parallel.recompute=block.*
  same_to_rounding split nf4
  tune staged 4 model.storage=int8 parallel.mp=2 parallel.pp=2 parallel.schedule=zb-h1 train.micro_batches=2
  same_to_rounding staged int8
  tune half 2 model.storage=nf4 parallel.mp=2 amp.level=O2
  follows half/metrics.jsonl nf4/metrics.jsonl bf16
}

@test "a run on a quantized base is scored, sampled, merged and resumed as it trained" {
  write_base
  tune whole 1 model.storage=nf4
  scores_as whole whole
  run ! scores_as whole whole -s model.storage=f32
  apt-train export whole --to merged --dtype f32
  scores_as whole merged
  greedy() { apt-train sample "$@" --tokenizer bytes --temperature 0 --prompt the --tokens 20; }
  prints "$(greedy merged)" greedy whole
  run -0 apt-train export whole --to adapter --format peft
  said "trained on a base in nf4"
  scores_as whole adapter -s model.storage=nf4
  prints "$(greedy merged)" greedy adapter --storage nf4

  tune parts 2 model.storage=nf4 parallel.mp=2 --stop-at=1
  run -2 tune parts 1
  said "model.storage (nf4 to auto)"
  tune parts 2 model.storage=nf4 parallel.dp=2 parallel.zero=3
  same_to_rounding parts whole
}

@test "an adapter that train.freeze covers is not rounded, so it merges as it ran" {
  train run 1 hf/run.cfg model.load="$CASES/hf/llama" lora.load="$CASES/peft/llama" \
    train.freeze=block.0 model.storage=nf4
  apt-train export run --to merged --dtype f32
  holds run "(.[-1].valid_loss - $(apt-train eval merged -c "$CASES/hf/run.cfg" --json | jq .valid_loss) | fabs) < 1e-5"
}

@test "under train.freeze a checkpoint keeps the unrounded weights, which --amend can go back to" {
  write_base
  frozen() { train "$1" "$2" wide.cfg model.load=base train.freeze=block.1 "${@:3}"; }
  frozen run 3 model.storage=nf4 parallel.mp=3 --stop-at=2
  apt-train export run --to rounded --format safetensors
  frozen run 1 --amend
  apt-train export run --to unrounded --format safetensors
  apt-train export base --to original --format safetensors
  weight() { tensor_bytes "$1" block.1.mlp.down.weight; }
  [ "$(weight unrounded)" = "$(weight original)" ]
  [ "$(weight rounded)" != "$(weight original)" ]
}

@test "a PEFT folder's own weights are not rounded as those of its base were" {
  train base 1 hf/run.cfg model.load="$CASES/hf/llama" train.freeze=block.1 model.storage=nf4
  train run 1 hf/run.cfg model.load=base lora.rank=2 lora.train=block.1.mlp.up
  apt-train export run --to adapter --format peft
  holds run "(.[-1].valid_loss - $(apt-train eval adapter -c "$CASES/hf/run.cfg" --json | jq .valid_loss) | fabs) < 2e-6"
}

@test "a base in 16 bits stays so, which changes no bit" {
  write_base --dtype bf16
  tune narrow 1
  tune wide 1 model.storage=f32
  same_bits narrow wide
  (($(weight_bytes) * 10 < $(weight_bytes -s model.storage=f32) * 6))
  whole=$(weight_bytes)
  rm base/model.safetensors
  prints "$whole" weight_bytes
  sed -i '/"dtype"/d' base/config.json
  prints "$whole" weight_bytes
}

@test "storage that could apply to nothing, or cannot hold a weight, is refused" {
  write_base
  run -2 train run 1 wide.cfg model.storage=nf4
  said 'model.storage = "nf4" is for frozen weights' "block.0.attn.q.weight trains"
  run -2 train run 1 wide.cfg model.storage=int8 train.freeze=embed
  said "block.0.attn.q.weight trains"
  run -2 train run 1 wide.cfg load_in_4bit=true
  said "model.storage"
  sed 's/rows = "vocab";/& init = 1e6;/' "$SOURCE/models/llama.cfg" >huge.cfg
  run -2 train run 1 wide.cfg model.use=huge.cfg train.freeze=embed model.storage=f16
  said "embed.weight has a value that f16 cannot hold"
}
