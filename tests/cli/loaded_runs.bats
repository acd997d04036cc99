#!/usr/bin/env bats
# Runs that start from weights: their starting loss, and what counts as the same weights.
load helpers

@test "loaded weights are scored first, as eval scores them, and that changes no bit" {
  local start
  start=$(apt-train eval -c "$CASES/gpt2/run.cfg" --json | jq .valid_loss)
  run -0 train run 1 gpt2/run.cfg model.vars.dropout=0.1
  said "before training: valid"
  [[ $output != *"is worse"* ]]
  holds run "(.[0] | .step == 1 and .start_valid_loss == $start) and all(.[1:][]; has(\"start_valid_loss\") | not)"
  train unscored 1 gpt2/run.cfg model.vars.dropout=0.1 data.valid=
  cmp {run,unscored}/step-00000010/rank-00000.safetensors
  train seeded 1 gpt2/seeded.cfg train.steps=1
  holds seeded '.[0] | has("start_valid_loss") | not'
}

@test "a run that ends worse than it started says so, also after a resume" {
  local harmful=(optimizer.lr=5 optimizer.clip=1 eval.every=1)
  train best 2 mlp/run.cfg "${harmful[@]}" checkpoint.best=true --stop-at=2
  run -0 train best 1 mlp/run.cfg "${harmful[@]}" checkpoint.best=true --stop-at=3 --quiet
  said "warning: the best validation loss" "starting model's, 2.2850"
  apt-train report best
  grep "Starting validation loss.*2.2851" best/report.html
  grep "worse than the start" best/report.html
  run -0 train last 1 mlp/run.cfg "${harmful[@]}" --stop-at=3
  said "start: valid 2.2851"
  said "warning: the last validation loss"
}

@test "scores outlast other training data, but not other validation samples" {
  cp "$CASES/mlp/valid.safetensors" other.safetensors
  local best=(checkpoint.best=true eval.every=1 optimizer.lr=5 optimizer.clip=1)
  train run 1 mlp/run.cfg "${best[@]}" --stop-at=4
  run -0 train run 1 mlp/run.cfg "${best[@]}" data.train=other.safetensors --amend --stop-at=5
  said "start: valid"
  said "best: valid" "$(printf step-%08d "$(jq -s 'min_by(.valid_loss).step' run/metrics.jsonl)")"
  run -0 train run 1 mlp/run.cfg "${best[@]}" data.train=other.safetensors eval.samples=3
  said "note: the validation samples have changed"
  [[ $output != *"start: valid"* ]]
}

@test "a signal while the starting weights are scored stops the job at once" {
  local status=0
  truncate -s 200M long.bin
  train run 1 gpt2/run.cfg data.valid=long.bin 2>log &
  await test -f run/run.json
  rank_pids | xargs kill -USR1
  wait $! || status=$?
  [ "$status" = 75 ]
  grep "after step 0; nothing is saved" log
}

@test "a run folder to load is the same under any name, and another is not" {
  train base 1 mlp/run.cfg checkpoint.keep=1 --stop-at=2
  train other 1 mlp/run.cfg --stop-at=3
  train run 1 mlp/run.cfg model.load=base --stop-at=1
  run -2 train run 1 mlp/run.cfg model.load=other
  said "model.load ("
  train run 1 mlp/run.cfg model.load=base/step-00000002 --stop-at=2
  mv base moved
  train run 1 mlp/run.cfg model.load=moved --stop-at=3
  train moved 1 mlp/run.cfg checkpoint.keep=1
  ln -s moved link
  train run 1 mlp/run.cfg model.load=link/ --stop-at=4
  (cd other && train run 1 mlp/run.cfg model.load=../moved/.)
}

@test "a run resumes in the folder that it loaded, and once the weights are deleted" {
  train base 1 gpt2/seeded.cfg data.tokenizer=bytes model.vars.vocab=256 train.steps=1
  apt-train export base --to hf
  local settings=(data.tokenizer=bytes model.vars.vocab=256 model.load=hf)
  train run 1 gpt2/seeded.cfg "${settings[@]}" --stop-at=1
  train hf 1 gpt2/seeded.cfg "${settings[@]}" --stop-at=1
  train hf 1 gpt2/seeded.cfg "${settings[@]}" --stop-at=2
  train run 1 gpt2/seeded.cfg "${settings[@]}" --stop-at=2
  rm -r hf/step-* hf/model.safetensors
  train run 1 gpt2/seeded.cfg "${settings[@]}" --stop-at=3
}

@test "a run resumes after it has replaced the checkpoint that it started from" {
  local settings=(model.load=run/step-00000002 checkpoint.every=2)
  train run 1 mlp/run.cfg --stop-at=2
  train run 1 mlp/run.cfg "${settings[@]}" --fresh --stop-at=2
  train run 1 mlp/run.cfg "${settings[@]}"
}

@test "a path that is not UTF-8 is kept, shown and compared" {
  local base=$'caf\xe9' folder=$'r\xe9sum\xe9'
  train "$base" 1 mlp/run.cfg --stop-at=1
  train other 1 mlp/run.cfg --stop-at=2
  train "$folder" 1 mlp/run.cfg "model.load=$base" --stop-at=1
  apt-train inspect "$folder" --json |
    jq -e '.settings["model.load"] == "\"caf\\xe9\"" and (.checkpoint | startswith("r\\xe9sum"))'
  jq -e '.settings["model.load"].value == "\"caf\\xe9\""' "$folder/run.json"
  run -2 train "$folder" 1 mlp/run.cfg model.load=other
  train "$folder" 1 mlp/run.cfg model.load=other --amend
  apt-train inspect "$folder" --json | jq -e '.amendments[0].changes | contains("caf\\xe9")'
  apt-train report "$folder"
  iconv -f UTF-8 -t UTF-16 "$folder/report.html" >/dev/null
}

@test "an endless line in the metrics is refused, and dropped if it follows the checkpoint" {
  train run 1 mlp/run.cfg --stop-at=2
  truncate -s 100G run/metrics.jsonl
  run -2 apt-train report run
  said "metrics.jsonl: line 3 is longer than the limit of 16"
  train run 1 mlp/run.cfg --stop-at=3
  holds run 'map(.step) == [1, 2, 3]'
}
