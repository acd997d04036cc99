#!/usr/bin/env bats
# What a run does at its validations: named sets, prompts, patience, and the link to the best.
load helpers
load chats

SETS='data.valid={ chat = "valid.jsonl"; web = "web.txt"; }'
# At this rate the loss is above its first for four steps, then at a new low, and then above that.
UNSTEADY=(train.steps=20 optimizer.lr=5 optimizer.clip=1 eval.every=1)

@test "each named set has the loss that it has alone, and the whole that of all their targets" {
  write_chats
  jq -r .rejected "$CASES/chat/pairs.jsonl" >web.txt
  run -0 train run 2 chats.cfg "$SETS" parallel.pp=2 eval.every=2
  [ "$(grep -cE '^ +chat [0-9.]+  web [0-9.]+$' <<<"$output")" = 3 ]
  apt-train eval run -c chats.cfg --json >chat.json
  apt-train eval run -c chats.cfg --json -s data.valid=web.txt >web.json
  apt-train eval run -c chats.cfg --json -s 'data.valid=({ path = "valid.jsonl"; }, { path = "web.txt"; })' >both.json
  sed -n 4p run/metrics.jsonl >last.json
  near '."valid_loss/chat" // .valid_loss' last.json chat.json
  near '."valid_loss/web" // .valid_loss' last.json web.json
  near '.valid_loss, .valid_accuracy' last.json both.json
  holds run 'map(has("start_valid_loss/web")) == [true, false, false, false]'
  apt-train eval run --json -s eval.samples=2 | jq -e '."targets/web" == 2 * 96 and ."targets/chat" > 0'
}

@test "prompts are completed as sample completes them, under any layout, and change no bit" {
  write_chats
  local prompts=('eval.prompts=["the tide", "a\x1b[2J gull"]' eval.tokens=6 eval.every=2)
  train plain 1 chats.cfg eval.every=2
  run -0 train run 1 chats.cfg "${prompts[@]}"
  [ "$(grep -cF '"a\u001b[2J gull" -> ' <<<"$output")" = 3 ]
  same_bits run plain
  jq -es 'map(.step) == [0, 0, 2, 2, 4, 4] and .[0].completion != .[4].completion' run/completions.jsonl
  jq -c 'select(.step == 4) | {prompt}' run/completions.jsonl |
    apt-train sample run --prompts - --chat --temperature 0 --tokens 6 | jq .completion >sampled
  jq 'select(.step == 4).completion' run/completions.jsonl | diff - sampled
  train split 4 chats.cfg "${prompts[@]}" parallel.mp=2 parallel.pp=2 checkpoint.every=1 --stop-at=2
  rm -r split/step-00000002
  train split 2 chats.cfg "${prompts[@]}" parallel.dp=2 parallel.zero=3
  diff {run,split}/completions.jsonl
}

@test "prompts follow an adapter on quantized weights, and plan knows what they take" {
  write_chats
  local settings=('eval.prompts="the tide"' eval.tokens=6 lora.rank=4 model.storage=nf4 optimizer.lr=0.5)
  train run 2 chats.cfg "${settings[@]}" parallel.mp=2
  jq -es '.[0].completion != .[1].completion' run/completions.jsonl
  prints "$(jq -r 'select(.step == 4).completion' run/completions.jsonl)" \
    apt-train sample run --prompt "the tide" --chat --temperature 0 --tokens 6
  run -0 apt-train plan -c chats.cfg -n 2 "${settings[@]/#/-s}"
  said "prompts" "of host memory"
}

@test "patience ends a run at the same step through resumes, and best leads to its best" {
  train full 1 mlp/run.cfg "${UNSTEADY[@]}" checkpoint.keep=none
  holds full '(.[:5] | min_by(.valid_loss).step) == 1 and (.[:11] | min_by(.valid_loss).step) == 6'
  local settings=("${UNSTEADY[@]}" eval.patience=5 checkpoint.keep=1)
  train run 2 mlp/run.cfg "${settings[@]}" --stop-at=9
  rm run/best
  for _ in ends has_ended; do
    run -0 train run 1 mlp/run.cfg "${settings[@]}"
    said "done after step 11"
    said "the last 5 validations gave no new best"
    holds run 'length == 11'
    [ "$(readlink run/best)" = step-00000006 ]
  done
  near .valid_loss <(apt-train eval run/best --json) <(sed -n 6p run/metrics.jsonl)
  train run 1 mlp/run.cfg "${settings[@]}" eval.patience=6
  holds run 'length == 12'
  run -0 train run 1 mlp/run.cfg "${UNSTEADY[@]}" checkpoint.keep=1 --stop-at=13
  said "note:" "keeping its best"
  [ -f run/best/manifest.json ]
  rm run/best
  run -0 apt-train export run --to last --format safetensors
  said "step 6 had the lowest" "run/step-00000006"
  train run 1 mlp/run.cfg "${UNSTEADY[@]}" checkpoint.keep=1 checkpoint.best=false --stop-at=14
  [ "$(echo run/step-*)" = run/step-00000014 ]
}

@test "a user's own completions.jsonl, and link called best, stay as they are" {
  write_chats
  train run 1 chats.cfg --stop-at=1
  cp chats.jsonl run/completions.jsonl
  ln -s step-00000001 run/best
  run -0 train run 1 chats.cfg eval.prompts=a eval.tokens=1
  cmp chats.jsonl run/completions.jsonl
  said "warning:" "another file called completions.jsonl"
  [ "$(readlink run/best)" = step-00000001 ]
  train run 1 chats.cfg train.steps=1 --fresh
  cmp chats.jsonl run/completions.jsonl
}

@test "best moves aside with its run, is in the hint, and replaces nothing of the user's" {
  write_chats
  run -0 train run 1 chats.cfg checkpoint.best=true train.steps=1
  said "sample $PWD/run/best --chat"
  train run 1 chats.cfg train.steps=1 --fresh
  [[ -f run/earlier-1/best/manifest.json && ! -L run/best ]]
  mkdir -p own/best
  run -0 train own 1 chats.cfg checkpoint.best=true train.steps=1
  said "warning:" "called best"
  said "sample $PWD/own/step-00000001 --chat"
  rmdir own/best
}

@test "sets, prompts and patience that cannot work are refused by name, by plan too" {
  write_chats
  for command in train "plan -n 1"; do
    # shellcheck disable=SC2086
    refused() { run -2 apt-train $command -c "$@"; }
    refused chats.cfg -s eval.patience=2
    said "eval.patience" "set eval.every"
    refused chats.cfg -s 'data.valid={ web = "absent.bin"; }' -s data.valid.a/b=valid.jsonl
    said 'a set called "a/b"'
    refused chats.cfg -s 'data.valid={ web = 3; }'
    said "must be a string"
    refused chats.cfg -s 'data.train=({ path = "chats.jsonl"; wait = 1; })'
    said 'unknown key "wait"'
    refused "$CASES/mlp/run.cfg" -s eval.prompts=a
    said "eval.prompts needs a model of text"
  done
  run -2 train run 1 chats.cfg eval.prompts=a data.valid=
  said "eval.prompts has no effect without validation"
  run -0 apt-train plan -n 1 -c chats.cfg -s eval.every=2 -s data.valid=
  said "warning:" "eval.every has no effect without validation"
  run -2 train run 1 gpt2/run.cfg eval.prompts=a
  said "eval.prompts needs a tokenizer"
  run -2 train run 1 chats.cfg eval.prompts="$(seq 100)"
  said "prompt 1 of eval.prompts has"
  [ ! -e run/metrics.jsonl ]
}

@test "on emulated GPUs, prompts and rows are the CPU's" {
  local gpu=$BUILD/tests/apt-train-emulated
  [ -x "$gpu" ] || skip "this build has no CUDA, NCCL or BLAS"
  write_chats
  local settings=('eval.prompts="the tide"' eval.tokens=6 train.steps=1 train.freeze=embed)
  train cpu 1 chats.cfg "${settings[@]}"
  PROGRAM=$gpu train gpu 2 chats.cfg "${settings[@]}" parallel.mp=2 train.device=cuda
  diff {cpu,gpu}/completions.jsonl
  near .log_probability <(on 2 "$gpu" eval cpu --rows -s parallel.mp=2 -s train.device=cuda) <(apt-train eval cpu --rows)
}
