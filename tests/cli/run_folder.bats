#!/usr/bin/env bats
# A run folder that is removed, moved or replaced under its job.
load helpers

SETTINGS=(train.steps=3 checkpoint.every=1 checkpoint.keep=1 optimizer.momentum=0.9)
SAVED=step-00000003/rank-00000.safetensors

# meddle RANKS CHANGE COMMAND [KEY=VALUE]...: a job in "run" meets the command before that change.
meddle() {
  FAULT_RUN=$2 FAULT_COMMAND=$3 PROGRAM=apt-train-faulty train run "$1" mlp/run.cfg "${SETTINGS[@]}" "${@:4}"
}

@test "a job never touches a run that replaces its own, and loses no step" {
  local change
  train whole 1 mlp/run.cfg "${SETTINGS[@]}"
  train other 1 mlp/run.cfg "${SETTINGS[@]}" optimizer.lr=0.001 checkpoint.keep=all
  for ((change = 1; ; change += 2)); do
    rm -rf run run.rescued-1
    run meddle 1 "$change" 'until rm -rf run; do :; done; cp -R other run'
    [ "$status" != 0 ] || break
    [ "$status" = 1 ]
    said "the run folder $PWD/run" "saved in $(pwd -P)/run.rescued-1"
    diff -r other run
    train run.rescued-1 1 mlp/run.cfg "${SETTINGS[@]}"
    cmp {run.rescued-1,whole}/$SAVED
    same_bits run.rescued-1 whole
  done
  [ "$change" -gt 20 ]
}

@test "every rank leaves a replaced run alone, and takes part in the rescue" {
  train whole 2 mlp/run.cfg "${SETTINGS[@]}" parallel.pp=2
  run -1 meddle 2 1 'until rm -rf run; do :; done; cp -R whole run' parallel.pp=2
  said "the run folder $PWD/run" "saved in $(pwd -P)/run.rescued-1"
  diff -r whole run
  train run.rescued-1 2 mlp/run.cfg "${SETTINGS[@]}" parallel.pp=2
  cmp {run.rescued-1,whole}/step-00000003/rank-00001.safetensors
}

@test "every rank follows a folder that is moved" {
  train whole 2 mlp/run.cfg "${SETTINGS[@]}" parallel.pp=2
  run -0 meddle 2 1 'mv run moved; mkdir run' parallel.pp=2 train.trace=3
  said "warning: the run folder is no longer $PWD/run" "$(pwd -P)/moved"
  said "done after step 3" "moved/step-00000003"
  [ -z "$(ls -A run)" ]
  [ -s moved/trace-00000003.json ]
  cmp {moved,whole}/step-00000003/rank-00001.safetensors
  same_bits moved whole
}

@test "a job goes on when its working directory is renamed" {
  mkdir before
  (cd before && FAULT_RUN=1 FAULT_COMMAND='mv ../before ../after; mkdir ../before' \
    apt-train-faulty -c "$CASES/mlp/run.cfg" -o run)
  [ -d after/run/step-00000010 ]
  [ -z "$(ls -A before)" ]
}

@test "a folder stays locked when its lock file is removed, and gets its metrics back" {
  train whole 1 mlp/run.cfg "${SETTINGS[@]}"
  run -0 meddle 1 1 "rm run/.lock run/metrics.jsonl; ! apt-train -c '$CASES/mlp/run.cfg' -o run"
  said "another job is using this run folder"
  said "warning: metrics.jsonl" "removed"
  [ -e run/.lock ]
  same_bits run whole
}

@test "a job whose lock another node has taken saves elsewhere" {
  run -1 meddle 1 1 'rm run/.lock; touch run/.lock'
  said "taken by another job" "run.rescued-1"
  [ -z "$(find run -name 'step-*')" ]
  [ -n "$(find run.rescued-1 -name manifest.json)" ]
}

@test "a job that keeps no checkpoint just stops when its folder is removed" {
  SETTINGS=(checkpoint.keep=none)
  run -1 meddle 1 2 'rm -r run'
  said "was removed, so the job stopped after step"
  [ ! -e run ]
  [ ! -e run.rescued-1 ]
}

@test "ranks whose folders only share a name are refused" {
  mkdir a b
  (cd b && apt-train -c "$CASES/mlp/run.cfg" -o run --stop-at 1 && rm -r run/step-*)
  # shellcheck disable=SC2016
  run -2 on 2 bash -c 'cd "$(tr 01 ab <<<"${OMPI_COMM_WORLD_RANK:-$PMI_RANK}")" && exec "$@"' - \
    apt-train -c "$CASES/mlp/run.cfg" -o run -s train.timeout=2
  said "cannot write in rank 0's run folder"
}
