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

@test "the random draws catch faults that only 16 bits have" {
  local fault symptom
  while read -r fault symptom; do
    LAYOUTS_FAULT=$fault run -1 on 4 random-layouts 4 20
    said "of 20 draws match"
    grep -E "^seed [0-9]+: $symptom: .* is off by [0-9]" <<<"$output"
    run -1 grep -E "^seed [0-9]+: in (fp32|another order)" <<<"$output"
  done <<'EOF'
dropped-addend in 16 bits
scaled-gradient in 16 bits
narrow-sum split by samples
EOF
}
