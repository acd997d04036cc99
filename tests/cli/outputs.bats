#!/usr/bin/env bats
# Outputs are whole or absent, and inputs are read as they were. tests/faults/inject.c has the faults.
# shellcheck disable=SC2016 # FAULT_COMMAND is expanded by its own shell
load helpers

MODEL=$CASES/hf/gpt2

# each_export_change FAULT PREPARATION STATUS: an export to place/out meets the fault at each of its
# changes to the disk in turn. Then out is whole or has no config.json, and a second export mends it.
each_export_change() {
  local change before
  apt-train export "$MODEL" --to whole
  for ((change = 1; ; change++)); do
    rm -rf place
    mkdir -p "$2"
    before=$(find place)
    run env "$1=$change" apt-train-faulty export "$MODEL" --to place/out
    [[ $status != 0 ]] || break
    # shellcheck disable=SC2053 # it is a pattern
    [[ $status == $3 ]]
    if [ ! -e place/out/config.json ]; then
      [[ $1 == FAULT_KILL || $(find place) == "$before" ]]
      [[ $2 != place || ! -e place/out ]]
      apt-train export "$MODEL" --to place/out
      [ -z "$(find place -name '*partial*')" ]
    fi
    diff -r -x '.*' whole place/out
  done
  [ "$change" -gt 10 ]
}

@test "an export that is killed at any moment is whole or absent, and can be run again" {
  each_export_change FAULT_KILL place 137
  rm -r whole
  each_export_change FAULT_KILL place/out/.git 137
}

@test "an export that fails at any write, sync or rename leaves nothing" {
  each_export_change FAULT_FAIL place '[12]'
  rm -r whole
  each_export_change FAULT_FAIL place/out/.git '[12]'
}

@test "an export that is interrupted at any moment leaves nothing" {
  FAULT_COMMAND='kill -TERM $PPID' each_export_change FAULT_RUN place 143
  rm -r whole
  FAULT_COMMAND='kill -USR1 $PPID' each_export_change FAULT_RUN place/out/.git 138
}

@test "a limit on file size fails an export as a full disk does" {
  run -1 bash -c 'ulimit -f 4; apt-train export "$1" --to out' - "$MODEL"
  said "model.safetensors" "too large"
  [ ! -e out ]
  [ ! -e .out.partial ]
}

@test "an export fills a folder through a link, and the working directory" {
  mkdir real here
  ln -s real link
  apt-train export "$MODEL" --to link/
  (cd here && apt-train export "$MODEL" --to .)
  [ -L link ]
  [ -s real/config.json ]
  diff -r real here
  ln -s nowhere dangling
  run -2 apt-train export "$MODEL" --to dangling
  said "a link to nothing"
}

@test "a second export to the same folder is refused, and the first is unharmed" {
  apt-train export "$MODEL" --to whole
  FAULT_RUN=5 FAULT_COMMAND="! apt-train export '$MODEL' --dtype bf16 --to out 2>second" \
    apt-train-faulty export "$MODEL" --to out
  grep "another command is writing this" second
  diff -r whole out
}

@test "an export reads a checkpoint that is pruned under it, with few descriptors too" {
  train run 4 gpt2/seeded.cfg parallel.mp=2 parallel.pp=2 train.steps=1
  cp -R run copy
  apt-train export run --to whole
  (ulimit -n 14 && apt-train export run --to unheld)
  diff -r whole unheld
  (ulimit -Sn 14 && FAULT_RUN=1 FAULT_COMMAND='rm -r run' apt-train-faulty export run --to out)
  diff -r whole out
  FAULT_RUN=1 FAULT_COMMAND='rm -r copy' run -1 bash -c 'ulimit -n 14; apt-train-faulty export copy --to lost'
  said "changed or removed while it was being read"
  [ ! -e lost ]
}

@test "a checkpoint that is pruned while it is opened gives way to the newer one" {
  train run 1 mlp/run.cfg --stop-at=1
  train later 1 mlp/run.cfg --stop-at=2
  FAULT_OPENING=1 FAULT_COMMAND='mv later/step-* run; rm -r run/step-00000001' run -0 apt-train-faulty inspect run
  said "step 2"
  [[ $output != *warning* ]]
}

@test "weights that are replaced under a reader are read as they were; overwritten ones are an error" {
  cp -R "$MODEL" model
  apt-train export model --to whole
  apt-train export model --to other --dtype bf16
  FAULT_RUN=1 FAULT_COMMAND='cp other/model.safetensors new; mv new model/model.safetensors' \
    apt-train-faulty export model --to out
  diff -r whole out
  FAULT_RUN=1 FAULT_COMMAND='cp whole/model.safetensors model' run -1 apt-train-faulty export model --to mixed
  said "model/model.safetensors" "changed"
  [ ! -e mixed ]
}

@test "ranks that find different weights under one path are refused" {
  mkdir a b
  apt-train export "$MODEL" --to a/model
  apt-train export "$MODEL" --to b/model --dtype bf16
  local score=(apt-train eval model -c "$CASES/gpt2/seeded.cfg")
  run -2 on 2 bash -c 'cd "$(tr 01 ab <<<"${OMPI_COMM_WORLD_RANK:-$PMI_RANK}")" && exec "$@"' - "${score[@]}"
  said "ranks 0 and 1 found different weights"
}

@test "with standard descriptors closed, no message lands in a file" {
  local ranks
  for ranks in 1 2; do
    on "$ranks" bash -c 'exec "$@" <&- >&- 2>&-' - apt-train -c "$CASES/mlp/run.cfg" -o "run$ranks"
    holds "run$ranks" 'length == 10'
    run -1 grep -r "done after step" "run$ranks"
  done
  FAULT_RUN=5 FAULT_COMMAND='readlink /proc/$PPID/fd/[012] >open' \
    bash -c 'exec "$@" <&- >&- 2>&-' - apt-train-faulty export "$MODEL" --to out
  [ "$(uniq -c open | xargs)" = "3 /dev/null" ]
}

@test "output that cannot be written fails every command that prints" {
  local command
  train run 1 gpt2/seeded.cfg train.steps=1
  cp "$CASES/gpt2/seeded.cfg" text.txt
  for command in --help --version --keys "inspect run" "inspect run --json" "report run" \
    "plan -n 2 -c $CASES/mlp/run.cfg" "eval run -c $CASES/gpt2/seeded.cfg" \
    "sample $MODEL --tokenizer bytes --prompt a --tokens 1" "tokenize --tokenizer bytes text.txt --ids"; do
    run -1 bash -c "apt-train $command >/dev/full"
    said "cannot write to standard output"
    run -1 bash -c "apt-train $command >&-"
    said "cannot write to standard output"
  done
}
