#!/usr/bin/env bats
# The libraries' collectives: how many calls a step makes, and what they leave unchanged.
load helpers

experts=(hf/run.cfg model.load="$CASES/hf/mixtral" parallel.ep=3 parallel.dispatch=all-to-all)

# calls_as_planned RANKS CASE [KEY=VALUE]...: on every rank, step 4 makes as many calls of MPI and
# NCCL as the plan has. Step 3 is timed for the report, which takes some more.
calls_as_planned() {
  local ranks=$1 config=$2 word options=()
  shift 2
  [ -f "$config" ] || config=$CASES/$config
  for word in "$@"; do options+=(-s "$word"); done
  rm -rf run calls
  mkdir calls
  COUNTED_CALLS=calls train run "$ranks" "$config" "$@" train.steps=5 data.valid= checkpoint.keep=none
  prints "$(cat calls/*)" jq '.ranks[].calls' <(apt-train plan -c "$config" -n "$ranks" "${options[@]}" --json)
}

@test "the plan's calls are those that MPI gets" {
  export PROGRAM=apt-train-faulty
  calls_as_planned 4 gpt2/run.cfg parallel.dp=2 parallel.pp=2 parallel.zero=1 train.micro_batches=5
  calls_as_planned 3 llama/run.cfg parallel.mp=3 parallel.sequence=true optimizer.type=muon
  APT_TRAIN_WINDOW=0 calls_as_planned 3 mlp/run.cfg 'parallel.meshes=({mp=1;},{dp=2;})' parallel.zero=3
  calls_as_planned 3 "${experts[@]}"
  write_examples
  calls_as_planned 2 examples.cfg parallel.dp=2 parallel.zero=0
}

@test "the plan's calls are those that NCCL gets, or MPI in its place" {
  local layout=(train.device=cuda parallel.mp=2 parallel.dp=2 parallel.zero=2 amp.level=O2 model.vars.depth=1)
  use_emulator
  calls_as_planned 4 gpt2/seeded.cfg "${layout[@]}"
  EMULATED_MISSING=nccl calls_as_planned 4 gpt2/seeded.cfg "${layout[@]}"
  calls_as_planned 3 "${experts[@]}" train.device=cuda
}

@test "NCCL's sums go round a ring, repeat to the bit, and need no connection but the warm-up's" {
  local layout=(parallel.dp=4 parallel.zero=1 train.micro_batches=1 checkpoint.keep=all train.steps=3)
  use_emulator
  EMULATED_TALLY=tally train ring 4 mlp/run.cfg "${layout[@]}"
  jq -es '(map(.connections // 0) | add) == 4 * 4 and all(.late_connections == null)' tally
  EMULATED_ORDER=transfers-first train again 4 mlp/run.cfg "${layout[@]}"
  diff -r {ring,again}/step-00000003
  EMULATED_MISSING=nccl train in-order 4 mlp/run.cfg "${layout[@]}"
  same_to_rounding ring in-order
  run -1 cmp -s {ring,in-order}/step-00000003/rank-00000.safetensors
  EMULATED_TALLY=free train tuned 4 mlp/run.cfg "${layout[@]}" parallel.zero=0 train.deterministic=false
  jq -es 'any(.connections) and all(.late_connections == null)' free
}

@test "16-bit sums have the same bits through NCCL, one from before ncclAlltoAll, and MPI" {
  local layout=(parallel.mp=2 amp.level=O2 train.steps=2 checkpoint.keep=none) lacking
  use_emulator
  train nccl 2 mlp/run.cfg "${layout[@]}"
  for lacking in ncclAlltoAll nccl; do
    EMULATED_MISSING=$lacking run -0 train "no-$lacking" 2 mlp/run.cfg "${layout[@]}"
    [[ $lacking == nccl || $output != *"through MPI"* ]]
    same_bits "no-$lacking" nccl
  done
}

@test "planted: a rank that leaves NCCL alone holds up the other" {
  use_emulator
  EMULATED_FAULT=abort run -1 train run 2 mlp/run.cfg parallel.dp=2 train.steps=1 train.timeout=1 checkpoint.keep=none
  [[ $output == *"waited 1 s for"* ]]
}

@test "a timeout names the step and the collective" {
  FAULT_FREEZE=4 PROGRAM=apt-train-faulty run -1 train run 2 gpt2/run.cfg parallel.dp=2 parallel.zero=1 \
    data.valid= checkpoint.keep=none
  said "at step 5, rank 0 waited 2 s for the other ranks to exchange embed.weight and" \
    "more by all-gather" "no answer from rank 1"
}
