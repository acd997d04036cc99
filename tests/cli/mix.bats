#!/usr/bin/env bats
# Each source's place in a mix, across resumes and amendments.
load helpers

# mix NAME:WEIGHT...: as a setting.
mix() {
  local part parts=
  for part in "$@"; do parts+="${parts:+,}{path=\"${part%:*}\";weight=${part#*:};}"; done
  echo "data.train=($parts)"
}

# Gives the test its own files, and the run that format 2 saved, as `old`.
copy_case() {
  cp -R "$CASES"/mix/* .
  mv format-2 old
}

no_sample_twice() { holds "$1" "length == $2 and (map([.loss, .grad_norm]) | unique | length) == $2"; }

@test "a mix draws what format 2 did: from its checkpoint, and from the start on any layout" {
  copy_case
  run -0 train old 1 run.cfg --stop-at=33
  [[ $output != *warning* && $output != *note* ]]
  train old 1 run.cfg
  agree old/metrics.jsonl expected.jsonl 1e-6 1e-5
  train new 1 run.cfg --stop-at=27
  train new 2 run.cfg parallel.pp=2
  agree new/metrics.jsonl expected.jsonl 1e-6 1e-5
}

@test "sources that are reweighted, reordered, moved, removed and brought back miss no sample" {
  copy_case
  train run 1 run.cfg "$(mix a.txt:1 b.txt:1)" --stop-at=20
  mv a.txt moved.txt
  run -0 train run 1 run.cfg "$(mix c.txt:1 moved.txt:1)" --amend --stop-at=58
  said "note: c.txt is new"
  train run 1 run.cfg "$(mix b.txt:13 moved.txt:2)" train.seed=9 --amend --stop-at=73
  no_sample_twice run 73
  apt-train inspect run --json | jq -e '.sources | map([.name, .weight, .epoch, .taken])
    == [["b.txt", 13, 1, 0], ["moved.txt", 2, 1, 0], ["c.txt", 0, 1, 0]]'
}

@test "an amended mix goes on alike on several ranks, with another batch size" {
  copy_case
  local amended=("$(mix c.txt:2 a.txt:1)" train.batch=4 train.steps=26 --amend)
  cp -R old other
  train old 1 run.cfg "${amended[@]}"
  train other 2 run.cfg "${amended[@]}" parallel.dp=2 --stop-at=23
  train other 1 run.cfg "${amended[@]}"
  same_to_rounding other old
  apt-train inspect old --json | jq -e '.sources | map([.epoch, .taken]) == [[1, 0], [0, 18], [0, 7]]'
}

@test "a mix that format 2 saved is amended from each source's place" {
  copy_case
  cp -R old moved
  cp -R old unrecorded
  train old 1 run.cfg "$(mix c.txt:16 b.txt:16)" --amend --stop-at=40
  train old 1 run.cfg "$(mix b.txt:6 a.txt:21 c.txt:6)" --amend --stop-at=73
  no_sample_twice old 73
  cp a.txt d.txt
  train moved 1 run.cfg "$(mix d.txt:21 b.txt:16 c.txt:16)" --amend --stop-at=73
  no_sample_twice moved 73
  rm unrecorded/run.json
  run -0 train unrecorded 1 run.cfg "$(mix a.txt:1 b.txt:1)" --amend --stop-at=21
  said warning "repeated or skipped"
}

@test "a source that has grown says what becomes of its epoch" {
  copy_case
  train shuffled 1 run.cfg data.train=a.txt --stop-at=20
  train ordered 1 run.cfg data.train=a.txt data.shuffle=false --stop-at=20
  cat b.txt >>a.txt
  run -0 train shuffled 1 run.cfg data.train=a.txt --amend --stop-at=21
  said "warning: a.txt had 31 samples" "took 20" "now has 55" "new epoch"
  train ordered 1 run.cfg data.train=a.txt data.shuffle=false --amend --stop-at=55
  no_sample_twice ordered 55
}

@test "weights in the same proportion are no change" {
  copy_case
  train whole 1 run.cfg "$(mix a.txt:3 b.txt:1)"
  train run 1 run.cfg "$(mix a.txt:3 b.txt:1)" --stop-at=5
  train run 1 run.cfg "$(mix ./a.txt:0.75 b.txt:0.25)"
  same_bits run whole
}

@test "a run of format 2 whose rows give other ids is told that the upgrade may be why" {
  copy_case
  jq -nc 'range(40) | {text: "01234"}' >a.jsonl
  run -2 train old 1 run.cfg data.train=a.jsonl
  said data.train upgrade --amend
  run -2 train old 1 run.cfg data.train=a.txt
  [[ $output == *--amend* && $output != *upgrade* ]]
  train old 1 run.cfg data.train=a.jsonl --amend --stop-at=21
  sed -i 1d a.jsonl
  run -2 train old 1 run.cfg data.train=a.jsonl
  [[ $output == *--amend* && $output != *upgrade* ]]
}
