#!/usr/bin/env bats
# Work that is not done: padding, and logits that no target needs.
load helpers

accuracy() { jq -es 'last.valid_accuracy | numbers' "$1/metrics.jsonl"; }

@test "packed examples train as they do one at a time, under any layout" {
  write_examples
  train alone 1 examples.cfg train.micro_batches=9
  train packed 1 examples.cfg train.micro_batches=1
  same_to_rounding packed alone
  train split 8 examples.cfg parallel.mp=2 parallel.dp=2 parallel.pp=2 parallel.sequence=true \
    parallel.schedule=zb-v train.micro_batches=2
  same_to_rounding split alone
  train uneven 5 examples.cfg 'parallel.meshes=({dp=2;},{dp=3;})' train.micro_batches=1
  same_to_rounding uneven alone
}

@test "learned positions start again in each example, and a stream in the mix stays whole" {
  write_examples
  printf 'a stream of text, %s. ' {1..30} >text.txt
  sed -i 's/"llama"/"gpt2"/; s/kv_heads = 2/context = 40/' examples.cfg
  local mix='data.train=({path="rows.jsonl"; weight=3;}, {path="text.txt";})'
  train alone 1 examples.cfg "$mix" train.micro_batches=9
  train packed 2 examples.cfg "$mix" train.micro_batches=1 parallel.dp=2
  same_to_rounding packed alone
}

@test "a fused head gives the plain one's loss, gradients and accuracy, also split or frozen" {
  write_examples
  train plain 1 examples.cfg model.use="$PWD/unfused.cfg"
  train whole 1 examples.cfg
  train split 3 examples.cfg parallel.mp=3
  for run in whole split; do
    same_to_rounding $run plain
    [ "$(accuracy $run)" = "$(accuracy plain)" ]
  done
  holds plain 'last.valid_accuracy > 0'
  train frozen 2 examples.cfg parallel.mp=2 'train.freeze=["embed", "head"]' amp.level=O2
  train frozen_plain 1 examples.cfg model.use="$PWD/unfused.cfg" 'train.freeze=["embed", "head"]'
  follows frozen/metrics.jsonl frozen_plain/metrics.jsonl bf16

  run -0 apt-train plan -c examples.cfg -n 1 --show program
  said "head_sweep("
  run -0 apt-train plan -c examples.cfg -n 3 -s parallel.mp=3 --show program
  said "head_grad("
  run -0 apt-train plan -c examples.cfg -n 1 -s model.use="$PWD/unfused.cfg" --show program
  said "softmax_sums_grad("
}

@test "a gate and its product are fused also where amp treats them differently" {
  write_examples
  sed -i 's/lr = 0.5/lr = 0.2/' examples.cfg # three steps of 0.5 magnify any rounding tenfold
  train plain 1 examples.cfg
  train one 1 examples.cfg amp.level=O2 amp.white=mul 'amp.black=block.*.mlp.gate'
  train other 1 examples.cfg amp.level=O1 amp.white=silu 'amp.black=block.*.mlp.up'
  for run in one other; do follows $run/metrics.jsonl plain/metrics.jsonl bf16; done
}

@test "the plan holds only a chunk of the logits, under a split vocabulary and zero bubbles too" {
  local plan=(apt-train plan -c "$CASES/gpt2/long.cfg" -s model.vars.vocab=50257 -s model.vars.depth=2 --json)
  local small='all(.ranks[]; (.activation_bytes | numbers) < 8192 * 50257 * 4 / 5)'
  "${plan[@]}" -n 1 | jq -e "$small"
  "${plan[@]}" -n 2 -s parallel.mp=2 | jq -e "$small"
  "${plan[@]}" -n 2 -s parallel.pp=2 -s parallel.schedule=zb-h1 | jq -e "$small"
}

@test "plan's times follow the threads and the instruction set, and its choices do not" {
  local plan=(apt-train plan -c "$CASES/gpt2/wide.cfg" -n 2 --json)
  "${plan[@]}" -s train.threads=1 >one.json
  "${plan[@]}" -s train.threads=4 >four.json
  jq -es '.[0].step_ms > 2 * (.[1].step_ms | numbers) and .[0].stages == .[1].stages' one.json four.json
  grep -qwE 'avx2|asimd' /proc/cpuinfo || return 0
  APT_TRAIN_ISA=baseline "${plan[@]}" -s train.threads=1 | jq -es '.[0].step_ms > (.[1].step_ms | numbers)' - one.json
}

@test "the planner prices the examples' own lengths" {
  write_examples
  local seconds='.step_ms | numbers'
  short=$(apt-train plan -c examples.cfg -n 1 -s data.seq_len=4096 --json | jq -e "$seconds")
  full=$(apt-train plan -c examples.cfg -n 1 -s data.seq_len=4096 -s data.train=absent.bin --json | jq -e "$seconds")
  jq -en "$short * 50 < $full"
}

@test "the planner takes compressed rows for four times their size, and leaves too many unread" {
  write_examples
  truncate -s 9M damaged.jsonl damaged.jsonl.gz
  run -2 apt-train plan -c examples.cfg -n 1 -s data.train=damaged.jsonl
  said damaged.jsonl
  apt-train plan -c examples.cfg -n 1 -s data.train=damaged.jsonl.gz
}
