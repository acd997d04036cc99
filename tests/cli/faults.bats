#!/usr/bin/env bats
# Faults at chosen moments. tests/faults/inject.c lists them.
load helpers

faulty() { PROGRAM=apt-train-faulty train "$@"; }

# each_change FAULT: a run with two saves, one in the background, meets the fault at each of its
# changes to the disk in turn. It must resume from a checkpoint, and end with an unbroken run's bits.
each_change() {
  local settings=(train.steps=3 checkpoint.every=1 checkpoint.keep=1 optimizer.momentum=0.9) change
  local saved=step-00000003/rank-00000.safetensors
  train whole 1 mlp/run.cfg "${settings[@]}"
  train start 1 mlp/run.cfg "${settings[@]}" --stop-at=1
  for ((change = 1; ; change++)); do
    rm -rf run
    cp -R start run
    export "$1=$change"
    run faulty run 1 mlp/run.cfg "${settings[@]}"
    [[ $status != 0 || $output == *warning* ]] || break
    if [ "$1" = FAULT_KILL ]; then [ "$status" = 137 ]; else [[ $status -le 1 && $output == *"$PWD/run"*"No space"* ]]; fi
    run -0 train run 1 mlp/run.cfg "${settings[@]}"
    [[ $output == *"resuming from"* && $output != *damaged* ]]
    cmp {run,whole}/$saved
    [ "$(cut -d, -f1-4 run/metrics.jsonl)" = "$(cut -d, -f1-4 whole/metrics.jsonl)" ]
  done
  [ "$change" -gt 24 ]
}

@test "a kill at any write, sync, rename or removal leaves a checkpoint that resumes" {
  each_change FAULT_KILL
}

@test "a failure of any write, sync, rename or removal is named, and leaves one too" {
  each_change FAULT_FAIL
}

@test "when one rank cannot write in the background, all fail, and the older checkpoint stays" {
  local settings=(parallel.pp=2 checkpoint.every=2 checkpoint.keep=1)
  train run 1 mlp/run.cfg --stop-at=2
  FAULT_FAIL=1 run -1 faulty run 2 mlp/run.cfg "${settings[@]}"
  said "step-00000004.partial/rank-00001.safetensors" "No space"
  [ "$(echo run/step-*)" = run/step-00000002 ]
}

@test "a full disk, and a run folder that cannot be made, are refused at the start" {
  FAULT_FULL=1 run -2 faulty run 1 mlp/run.cfg
  said "a checkpoint takes" "0 B free"
  touch file
  run -2 train file/run 1 mlp/run.cfg
  said "file/run" "cannot create"
}

@test "steps go on while a save is written, and do not leak into it" {
  local settings=(parallel.mp=2 checkpoint.every=4 checkpoint.keep=all)
  train halted 2 gpt2/seeded.cfg "${settings[@]}" --stop-at=4
  FAULT_SLOW=7 faulty run 2 gpt2/seeded.cfg "${settings[@]}"
  diff -r {run,halted}/step-00000004
}

@test "a step that fails does not cost the save that was under way" {
  FAULT_SLOW=2 run -1 faulty run 1 mlp/run.cfg optimizer.lr=1e6 checkpoint.every=2
  said "at step 3" "not finite"
  apt-train inspect run --json | jq -e '.step == 2'
}

@test "replicas that differ by a bit are named, and not saved" {
  FAULT_FLIP=4 FAULT_PARAMETER=fc2.weight run -1 faulty run 3 mlp/run.cfg parallel.dp=3 parallel.zero=0 checkpoint.every=2
  said "after step 4" "ranks 0 and 2" "fc2.weight"
  [ "$(echo run/step-*)" = run/step-00000002 ]
  # Two key heads on three ranks: the middle rank holds both.
  FAULT_FLIP=10 FAULT_PARAMETER=block.1.attn.k.weight run -1 faulty heads 3 llama/run.cfg parallel.mp=3
  said "ranks 1 and 2" "block.1.attn.k.weight"
  # ZeRO halves those pieces, so the last head's first half is shared across both axes at once.
  FAULT_FLIP=1 FAULT_PARAMETER=block.1.attn.k.weight run -1 faulty halves 6 llama/run.cfg train.steps=1 parallel.zero=1 \
    'parallel.meshes=({ dp = 2; mp = 3; ranks = [0, 1, 5, 3, 4, 2]; })'
  said "ranks 4 and 5" "block.1.attn.k.weight"
  FAULT_FLIP=10 FAULT_PARAMETER=exp_avg/fc0.bias run -1 faulty state 2 mlp/run.cfg parallel.dp=2 parallel.zero=0 optimizer.type=adamw
  said "ranks 0 and 1" "exp_avg/fc0.bias"
}

@test "a stop cuts a validation short, and the resumed run makes it up" {
  local settings=(train.batch=2 eval.every=5 checkpoint.best=true parallel.pp=2)
  train whole 2 gpt2/seeded.cfg "${settings[@]}"
  FAULT_SIGNAL=2 run -75 faulty run 2 gpt2/seeded.cfg "${settings[@]}"
  holds run 'length == 5 and all(.valid_loss == null)'
  FAULT_SIGNAL=5 run -75 faulty run 2 gpt2/seeded.cfg "${settings[@]}"
  said "stopped by a signal after step 10"
  run -0 train run 2 gpt2/seeded.cfg "${settings[@]}"
  said "done after step 10"
  said "best: valid" "$(printf step-%08d "$(jq -s 'map(select(.valid_loss)) | min_by(.valid_loss).step' whole/metrics.jsonl)")"
  same_bits run whole
  jq -es 'map(del(.checksum, .files)) | length == 2 and .[0] == .[1]' {run,whole}/step-00000010/manifest.json
}

@test "a frozen rank ends the job, which names the step, the operation and that rank" {
  FAULT_FREEZE=4 run -1 faulty run 3 mlp/run.cfg parallel.pp=3 checkpoint.every=4
  grep -E "at step 4, rank . waited 2 s for the other ranks to start a checkpoint.* from rank 2;" <<<"$output"
}

@test "under a tight clip a tied weight counts once, and replicas keep equal bits" {
  local settings=(optimizer.type=sgd optimizer.lr=10 optimizer.clip=0.01 train.steps=4 checkpoint.every=1)
  train one 1 gpt2/run.cfg "${settings[@]}"
  train four 4 gpt2/run.cfg "${settings[@]}" parallel.mp=2 parallel.pp=2
  same_to_rounding four one
}
