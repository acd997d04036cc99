#!/usr/bin/env bats
# The command line, the examples, and refusals.
load helpers

@test "--help and --version answer, and bad usage is refused" {
  run -0 apt-train --help
  said "apt-train plan -c FILE"
  run -0 apt-train sample --help
  said "--temperature T" "(0.8)"
  [[ $output != *--config* ]]
  prints "$output" apt-train help sample
  run -2 apt-train sample absent --prompt --help
  said "absent"
  run -2 apt-train -q plan x.cfg
  said "apt-train plan -c x.cfg"
  run -2 apt-train -c x.cfg --fresh=yes
  said "--fresh takes no value"
  run -0 apt-train --version
  said "apt-train 0."
  run -2 apt-train
  said "-c FILE"
  run -2 apt-train trian
  said "did you mean train"
  run -2 apt-train -c x.cfg --frehs
  said "did you mean --fresh"
  run -2 apt-train -c x.cfg --stop-at soon
  said "whole number"
  run -2 apt-train -c absent.cfg
  said "absent.cfg" "No such file"
}

@test "a refusal is one line for the whole job, and leaves no run folder" {
  run -2 train run 3 gpt2/run.cfg optimizer.clpi=1
  said "-s optimizer.clpi" "optimizer.clip"
  run -2 train run 3 gpt2/run.cfg parallel.mp=2 parallel.dp=2 parallel.pp=1
  said "needs 4 ranks" "has 3"
  run -2 train run 2 gpt2/seeded.cfg model.vars.vocab=90
  said ".bin: token" "90 entries"
  [ ! -e run ]
}

@test "weights, memory and settings that cannot work are refused" {
  run -2 train run 1 gpt2/run.cfg model.vars.width=24
  said "embed.weight is [101, 48] here and [101, 24] in the model"
  run -2 train run 1 gpt2/run.cfg model.vars.depth=3
  said "no parameter block.3"
  run -2 train run 1 gpt2/wide.cfg train.memory=100MiB
  said "of memory" "100 MiB"
  run -2 train run 1 gpt2/run.cfg 'train.freeze=["*"]'
  said "nothing to train"
  run -2 train run 1 gpt2/wide.cfg eval.every=1
  said "no effect without validation"
  touch file
  run -2 train file/run 1 mlp/run.cfg
  said "file/run"
}

@test "the example learns, and sample continues a prompt" {
  run -0 apt-train -c "$SOURCE/configs/gpt.cfg" -s data.train="$BUILD/examples/corpus.txt" \
    -s train.steps=80 -s model.vars.width=32 -s data.tokenizer=chars -s eval.samples=20
  said "step 80/80" "loss" "tokens/s" "left" "valid"
  holds runs/gpt '(.[-1].valid_loss | numbers) < .[0].loss - 1'
  first=$(apt-train sample runs/gpt --prompt "int " --tokens 80)
  [[ $first == "int "* && ${#first} -gt 70 ]]
  prints "$first" apt-train sample runs/gpt/step-00000080 --prompt "int " --tokens 80
  second=$(apt-train sample runs/gpt --prompt "int " --tokens 80 --seed 2)
  [[ $second == "int "?* && $second != "$first" ]]
  run -2 apt-train sample runs/gpt --prompt "☃"
  said "U+2603" "alphabet"
}

@test "a model that has learnt a text writes it, past its context" {
  for _ in $(seq 60); do printf 'the quick brown fox '; done >fox.txt
  cat >fox.cfg <<'EOF'
model = { use = "llama"; vars = { vocab = 256; width = 32; depth = 1; heads = 2; ffn = 32; }; };
data = { train = "fox.txt"; seq_len = 13; };
train = { steps = 150; batch = 8; }; optimizer = { lr = 0.01; };
EOF
  train run 2 fox.cfg parallel.mp=2
  run -0 apt-train sample run --prompt "the q" --tokens 34 --temperature 0
  [ "$output" = "the quick brown fox the quick brown fox" ]
}

@test "the other examples train" {
  train mlp 1 "$SOURCE/configs/mlp.cfg" data.train="$BUILD/examples/points.safetensors" train.epochs=5
  holds mlp 'length == 288 and (.[-1].valid_loss | numbers) < .[0].loss / 4'
  local short=(data.train="$BUILD/examples/corpus.txt" train.steps=2 eval.samples=3)
  train one 1 "$SOURCE/configs/gpt.cfg" "${short[@]}"
  train eight 8 "$SOURCE/configs/gpt-2x2x2.cfg" "${short[@]}"
  same_to_rounding eight one
}

@test "eval scores a run as its validation did, and a run may start from another" {
  train run 1 gpt2/run.cfg
  loss=$(apt-train eval run -c "$CASES/gpt2/run.cfg" --json | jq -e .valid_loss)
  holds run ".[-1].valid_loss == $loss"
  train next 1 gpt2/run.cfg model.load=run
  holds next "(.[0].loss | numbers) < $(jq -s '.[0].loss' run/metrics.jsonl) - 0.1"
}

@test "a step with no targets warns, and changes nothing" {
  run -0 train run 1 masked/run.cfg train.batch=3 train.steps=2 checkpoint.every=1 optimizer.weight_decay=0.1
  said "step 2 has no targets"
  holds run '.[1].loss == 0 and .[1].grad_norm == 0'
  cmp run/step-0000000{1,2}/rank-00000.safetensors
}

@test "tensors with an id out of range are refused with the row" {
  write_tensors ids.safetensors '{"tokens":{"dtype":"I8","shape":[2,1],"data_offsets":[0,2]},
    "targets":{"dtype":"I8","shape":[2,1],"data_offsets":[2,4]}}' '\1\377\1\1'
  run -2 train run 1 masked/run.cfg data.train=ids.safetensors data.valid=ids.safetensors
  said "ids.safetensors: row 1 of tokens" "-1"
}

@test "plan needs no token files, and counts bytes and traffic" {
  apt-train plan -c "$CASES/gpt2/wide.cfg" -s data.train=absent.bin -n 2 -s parallel.dp=2 -s parallel.zero=0 --json |
    jq -e '.parameters == 57568512 and .stages == [{first: "embed", mp: 1, dp: 2, cp: 1, ep: 1, axes: {}, zero_group: 2, ranks: [0, 1]}]
      and (.ranks[0] | [.parameter_bytes, .gradient_bytes, .state_bytes / 2, .sent_bytes] | unique) == [4 * .parameters]'
}

@test "plan shows placements, programs and the schedule, with repeats folded" {
  local plan=(apt-train plan -c "$CASES/gpt2/wide.cfg" -s parallel.mp=2)
  run -0 "${plan[@]}" -n 2 --show placements
  said "block.0.attn.q.weight" "[768, 768]" "annotated" "mp: split 0" "[384, 768]"
  said "block.0.attn.out.weight" "inferred" "mp: split 1"
  said "the same through block.7"
  run -0 "${plan[@]}" -n 2 -s amp.level=O1 --show program
  said "all-reduce over mp: block.0.mlp.down:product" "bf16" "48.0 KiB" "block.0.mlp.down reads it"
  said "block.0.mlp.up.weight = cast(" "bf16"
  [ "${#lines[@]}" -lt 250 ]
  run -0 "${plan[@]}" -n 4 -s parallel.pp=2 --show schedule
  said "0 |" "F0" "F1" "B0" "B1"
  run -0 "${plan[@]}" -n 2
  said "57.6M parameters"
}

@test "plan keeps the bytes tokenizer without the text, and handles many ranks" {
  apt-train plan -c "$SOURCE/configs/gpt.cfg" -s 'data.train=absent/*.txt' -n 1024 -s parallel.dp=1024 --json |
    jq -e '.parameters == 834304 and (.ranks | length) == 1024'
}

@test "eval warns of another model, refuses another tokenizer, and needs no training data" {
  train run 1 gpt2/seeded.cfg data.tokenizer=bytes train.steps=1
  run -0 apt-train eval run -c "$CASES/gpt2/seeded.cfg" -s model.vars.heads=2 -s data.train=absent.bin
  said "warning" "model.vars.heads (6 to 2)"
  run -2 apt-train eval run -c "$CASES/gpt2/seeded.cfg" -s data.tokenizer=chars
  said "trained with bytes"
}

@test "mse counts elements and has no perplexity" {
  apt-train eval -c "$CASES/mlp/run.cfg" --json | jq -e '.targets == 70 and .perplexity == null'
}

@test "ranks with different settings, and a decay that does not fit, are refused" {
  run -2 on 2 apt-train -c "$CASES/mlp/run.cfg" : -n 1 apt-train -c "$CASES/mlp/run.cfg" -s train.seed=2
  said "rank 2 has other settings"
  run -2 train run 1 mlp/run.cfg optimizer.schedule=wsd optimizer.decay_steps=50
  said "do not fit in 10 steps"
}

@test "ranks with different options or model files are refused" {
  local job=(apt-train -c run.cfg -o "$PWD/run")
  mkdir a b
  echo 'model = { use = "./own.cfg"; }; train = { steps = 1; batch = 3; }; optimizer = { lr = 1; };
        data = { train = "'"$CASES"'/mlp/train.safetensors"; };' | tee a/run.cfg >b/run.cfg
  echo 'layers = ({ name = "out"; op = "linear"; in = "x"; size = 10; }, { op = "mse"; in = ["out", "y"]; });' >a/own.cfg
  sed 's/size = 10;/size = 10; bias = false;/' a/own.cfg >b/own.cfg
  run -2 on 2 -wdir a "${job[@]}" : -n 1 -wdir b "${job[@]}"
  said "ranks 0 and 2 read different models"
  run -2 on 2 -wdir a "${job[@]}" : -n 1 -wdir a "${job[@]}" --fresh
  said "rank 2 has other settings"
}

@test "the optimizer's betas and eps, and the thread count, have their effects" {
  local setting
  train usual 1 gpt2/run.cfg
  for setting in 'optimizer.betas=[0.5,0.95]' 'optimizer.betas=[0.9,0.5]' optimizer.eps=1e-2; do
    train other 1 gpt2/run.cfg "$setting" --fresh
    differ {other,usual}/metrics.jsonl
  done
  run -0 train threaded 1 mlp/run.cfg train.threads=3
  said "3 threads"
}

@test "an abbreviation keeps its meaning when a later option starts alike" {
  for word in --f --fr; do
    run -2 apt-train -c x.cfg "$word=yes"
    said "--fresh takes no value"
  done
  run -2 apt-train sample absent --p a --promp b
  said "--prompt is given twice"
  run -2 apt-train sample absent --s x
  said '--seed is "x"'
}
