#!/usr/bin/env bats
# Stages and schedules. Every send here waits for its receive.
load helpers
export APT_TRAIN_UNBUFFERED=1

@test "every schedule matches PyTorch, with fewer and more micro-batches than stages" {
  local schedule sizes=("2 1" "3 2" "4 9" "3 7" "2 5") ranks count i=0
  for schedule in 1f1b gpipe interleaved zb-h1 zb-v; do
    read -r ranks count <<<"${sizes[i++]}"
    matches "$ranks" gpt2 parallel.pp="$ranks" parallel.schedule="$schedule" train.micro_batches="$count"
  done
  matches 4 llama parallel.pp=4 parallel.schedule=zb-v train.micro_batches=3
  matches 1 llama parallel.schedule=interleaved train.micro_batches=4
}

@test "a stage may be only the embedding, only frozen, or part of a block" {
  matches 4 masked 'parallel.cuts=["position","block.1","block.2.attn.v"]' train.micro_batches=3
}

@test "a value may skip stages" {
  matches 4 mlp 'parallel.cuts=["fc1","fc2","skip"]' train.micro_batches=4
}

@test "7 blocks on 3 stages match one rank" {
  train one 1 gpt2/seeded.cfg model.vars.depth=7
  train three 3 gpt2/seeded.cfg model.vars.depth=7 parallel.pp=3
  same_to_rounding three one
}

@test "with the same cuts, every schedule and recompute give the same bits" {
  local same=('parallel.cuts=["block.1","block.2","block.3"]' parallel.pp=2 parallel.chunks=2 train.micro_batches=5)
  local schedule
  train first 2 gpt2/seeded.cfg "${same[@]}" 'parallel.recompute=["block.*"]'
  for schedule in FThenB VPP ZBH1 ZBVPP; do
    train "$schedule" 2 gpt2/seeded.cfg "${same[@]}" parallel.schedule="$schedule"
    same_bits "$schedule" first
  done
}

@test "a trace has the planned actions, in order, on each rank" {
  run -0 train run 2 gpt2/run.cfg parallel.pp=2 train.micro_batches=3 parallel.schedule=zb-h1 train.trace=2
  said "time: compute" "bubble" "checkpoints"
  run -0 jq -r '[.traceEvents[] | select(.cat == "action")] | group_by(.pid)[]
    | sort_by(.ts) | map(.name | capture("(?<k>.)[a-z]+ (?<m>[0-9])") | .k + .m) | join(" ")' run/trace-00000002.json
  [ "${lines[0]}" = "p0 f0 f1 b0 w0 f2 b1 w1 b2 w2 e0" ]
  [ "${lines[1]}" = "p0 f0 b0 f1 b1 w0 f2 b2 w1 w2 e0" ]
  jq -e '[.traceEvents[].cat] | contains(["compute", "transfer", "bubble", "optimizer"])' run/trace-00000002.json
}

@test "a delayed transfer changes no result" {
  APT_TRAIN_TRANSFER_DELAY=0.001s matches 4 mlp parallel.pp=2 parallel.dp=2 parallel.zero=3
}
