#!/usr/bin/env bats
# A few of the random models and layouts of tests/layouts. tests/long/draws.bats has hundreds.
# shellcheck disable=SC2154 # Bats sets output
load helpers

# draws RANKS FIRST COUNT
draws() {
  run -0 on "$1" random-layouts "$2" "$3"
  said "$3 of $3 draws match"
}

@test "random graphs, meshes, annotations and levels equal one rank" {
  draws 4 0 10
  draws 4 100000 10
  APT_TRAIN_WINDOW=0 draws 4 160 4
  APT_TRAIN_WINDOW=$((3 * $(getconf PAGESIZE)))B draws 4 100200 4 # outboxes of one page, which fill up
  APT_TRAIN_UNBUFFERED=1 draws 6 1000 4
}

@test "q, k and v round alike wherever ZeRO and recomputation leave their weights" {
  for seed in 1166 1375 1401; do
    run -0 on 3 random-layouts $seed 1
  done
  run -0 on 4 random-layouts 11023 1
}
