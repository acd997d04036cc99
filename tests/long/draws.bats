#!/usr/bin/env bats
# Hundreds of the random models and layouts of tests/layouts. tests/cli/draws.bats has a few.
# shellcheck disable=SC2154 # Bats sets output
load ../cli/helpers

@test "random graphs, meshes, annotations and levels equal one rank" {
  for first in 0 40 100000 100040; do
    run -0 on 4 random-layouts "$first" 40
    said "40 of 40 draws match"
  done
  APT_TRAIN_WINDOW=0 run -0 on 4 random-layouts 160 40
  said "40 of 40 draws match"
  APT_TRAIN_WINDOW=$((3 * $(getconf PAGESIZE)))B run -0 on 4 random-layouts 100200 40 # outboxes of one page, which fill up
  said "40 of 40 draws match"
  APT_TRAIN_UNBUFFERED=1 run -0 on 6 random-layouts 1000 60
  said "60 of 60 draws match"
  run -0 on 6 random-layouts 101000 40
  said "40 of 40 draws match"
  run -0 on 16 random-layouts 102000 30
  said "30 of 30 draws match"
  [[ $output != *" and 0" ]] # some had four axes
}

@test "every schedule equals one rank, on 1 to 4 stages and 1 to 9 micro-batches" {
  for ranks in 1 2 3 4; do
    APT_TRAIN_UNBUFFERED=1 run -0 on "$ranks" random-layouts schedules
    said "45 of 45 draws match"
  done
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

@test "random graphs, meshes, annotations and levels have one rank's bits" {
  grep -qwE 'avx2|asimd' /proc/cpuinfo || skip "train.exact needs AVX2 or NEON"
  run -0 on 4 random-layouts 0 24 exact
  said "24 of 24 draws match"
}
