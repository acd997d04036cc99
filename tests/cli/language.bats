#!/usr/bin/env bats
# The model language in whole runs: index, shared layers, masks of keys, and the terms of a loss.
load helpers

# write_model [KEYS]: examples.cfg with model.cfg, whose attention has those keys after `in = [q, k, v`.
write_model() {
  write_examples
  sed -i 's/^model = .*/model = { use = "model.cfg"; };/' examples.cfg
  cat >model.cfg <<END
vars = { windows = [3, 0, 5]; cap = "index == 1 ? 2 : 0"; causal = true; smoothing = 0.1; z_loss = 0.01; };
layers = (
  { name = "embed"; op = "embedding"; in = "tokens"; rows = 257; size = 16; init = 0.5; shard = { weight = ["mp", "-"]; }; },
  { name = "block"; repeat = 3; shared = true; residual = true; layers = (
    { op = "layer_norm"; },
    { name = "q"; op = "linear"; size = 16; init = 0.3; shard = { weight = ["mp", "-"]; }; },
    { name = "k"; op = "linear"; in = "q"; size = 16; tie = "q"; },
    { op = "attention"; in = ["q", "k", "layer_norm"${1:-}]; head_size = 8; causal = "causal";
      window = "causal * windows[index]"; softcap = "cap"; scale = 0.3; }); },
  { name = "head"; op = "linear"; size = 257; bias = false; tie = "embed"; },
  { op = "cross_entropy"; in = ["head", "targets"]; smoothing = "smoothing"; z_loss = "z_loss"; }
);
END
}

@test "shared blocks that differ train alike in a pipeline, are stored once, and resume" {
  write_model ', "tokens"'
  train whole 1 examples.cfg optimizer.lr=0.05
  train split 4 examples.cfg optimizer.lr=0.05 parallel.pp=2 parallel.mp=2 parallel.chunks=2 train.micro_batches=2
  same_to_rounding split whole
  prints "block.0.layer_norm.bias block.0.layer_norm.weight block.0.q.bias block.0.q.weight embed.weight" \
    jq -r '[keys[] | select(test("^[^/]*(weight|bias)$"))] | join(" ")' <(header_of whole/step-00000003/rank-00000.safetensors)
  train run 1 examples.cfg optimizer.lr=0.05 --stop-at=2
  run -2 train run 1 examples.cfg optimizer.lr=0.05 'model.vars.windows=[3, 0, 4]'
  said "other settings" "model.vars.windows"
  run -2 train run 1 examples.cfg optimizer.lr=0.05 'model.vars.cap="index == 2 ? 2 : 0"'
  said "other settings" "model.vars.cap"
  train run 1 examples.cfg optimizer.lr=0.05
  same_bits run whole
}

@test "only a plain cross-entropy has a perplexity, and suits DPO" {
  write_model
  train run 1 examples.cfg train.steps=1
  score() { apt-train eval -c examples.cfg run --json "$@"; }
  score -s model.vars.z_loss=0 | jq -e '.perplexity == null and .valid_loss > 0'
  score -s model.vars.smoothing=0 | jq -e '.perplexity == null and .valid_loss > 0'
  score -s model.vars.z_loss=0 -s model.vars.smoothing=0 | jq -e '(.perplexity | log) - .valid_loss | fabs < 1e-6'
  echo '{"prompt": "a", "chosen": "b", "rejected": "c"}' >rows.jsonl
  run -2 train pairs 1 examples.cfg objective.type=dpo
  said "model.cfg:11" "set smoothing and z_loss to 0"
}

@test "attention that reads its own targets gets a warning" {
  write_model
  run -0 train run 1 examples.cfg train.steps=1 model.vars.causal=false
  said "warning: block.0.attention is not causal" "its own targets"
  run -0 apt-train plan -n 1 -c examples.cfg -s model.vars.causal=false
  said "warning: block.0.attention is not causal"
  run -0 apt-train plan -n 1 -c examples.cfg
  [[ $output != *warning* ]]
}

@test "a mask that hides nothing leaves the sampled text alone" {
  for mask in "" ', "tokens"'; do
    write_model "$mask"
    train "run${#mask}" 1 examples.cfg optimizer.lr=0.05
    apt-train sample "run${#mask}" --prompt "the quick" --tokens 12 --top-k 20 >"text${#mask}"
  done
  [ "$(wc -c <text0)" -gt 12 ]
  cmp text0 text10
}

@test "sample names an input that it cannot feed" {
  train mlp 1 mlp/run.cfg train.steps=1
  run -2 apt-train sample mlp --prompt a
  said 'the input "x"' "sample cannot feed"
  write_model ', "targets"'
  train run 1 examples.cfg train.steps=1
  run -2 apt-train sample run --prompt a
  said 'block.0.attention reads the input "targets"' "sample cannot feed"
}

# write_letters LAYERS: letters.cfg, which learns the alphabet's start. The layers follow the embedding e.
write_letters() {
  printf 'abcdefghij%.0s' {1..400} >letters.txt
  cat >letters.cfg <<END
model = { layers = ({ name = "e"; op = "embedding"; in = "tokens"; rows = "data_vocab"; size = 16; init = 1; }, $1,
  { name = "head"; op = "linear"; size = "data_vocab"; }, { op = "cross_entropy"; in = ["head", "targets"]; }); };
data = { train = "letters.txt"; seq_len = 16; };
train = { steps = 200; batch = 4; }; optimizer = { lr = 0.02; };
END
}

@test "sample continues the text under a learned prefix, a table of positions, and reshapes" {
  local layers attend='op = "attention"; in = ["x", "x", "x"]; head_size = 16;'
  while read -r layers; do
    write_letters "$layers"
    train run 1 letters.cfg --fresh
    prints abcdefghijabcdef apt-train sample run --prompt abc --tokens 13 --temperature 0
    prints abcde apt-train sample run --prompt abc --tokens 2 --temperature 0
  done <<END
{ name = "p"; op = "parameter"; shape = [3, 16]; }, { name = "x"; op = "concat"; in = ["p", "e"]; axis = 1; }, { $attend }, { op = "slice"; axis = 1; begin = 3; }
{ name = "p"; op = "parameter"; shape = ["seq_len", "16"]; }, { name = "x"; op = "add"; in = ["p", "e"]; }, { $attend }
{ op = "reshape"; shape = [-1]; }, { name = "x"; op = "reshape"; shape = ["seq_len", "16"]; }, { $attend }
END
}

@test "a mean over the positions gets a warning, and what is sampled does not depend on --tokens" {
  write_letters '{ op = "reduce"; how = "mean"; axis = 1; keep = true; }, { op = "add"; in = ["e", "reduce"]; }'
  run -0 train run 1 letters.cfg train.steps=3
  said "warning: reduce works over all positions" "its own targets"
  apt-train sample run --prompt abc --tokens 4 --seed 1 >short
  apt-train sample run --prompt abc --tokens 13 --seed 1 >long
  [ "$(wc -c <short)" -gt 7 ]
  cmp -n 7 short long
}

@test "attention along the features of examples gives one loss for any micro-batches" {
  write_examples
  write_letters '{ name = "x"; op = "transpose"; order = [0, 2, 1]; },
    { op = "attention"; in = ["x", "x", "x"]; head_size = 4; }, { op = "transpose"; order = [0, 2, 1]; }'
  for count in 1 6; do
    train "in-$count" 1 letters.cfg data.{train=rows.jsonl,tokenizer=bytes,seq_len=40} train.{steps=2,batch=6,micro_batches=$count}
  done
  same_to_rounding in-6 in-1
}
