#!/usr/bin/env bats
# The graph's outputs beside the loss.
load helpers

@test "accuracy is the share of targets with the first largest logit, in every layout" {
  write_bigrams
  expected=$(bigram_accuracy)
  for layout in "1" "1 amp.level=O2 train.micro_batches=3" "3 parallel.mp=3" \
    "8 parallel.mp=2 parallel.dp=2 parallel.pp=2 parallel.sequence=true train.micro_batches=2"; do
    read -r ranks settings <<<"$layout"
    # shellcheck disable=SC2046,SC2086
    on "$ranks" apt-train eval -c bigrams.cfg --json $(printf -- '-s %s ' train.seed=1 $settings) |
      jq -e ".valid_accuracy == $expected"
  done
  run -0 apt-train eval -c bigrams.cfg
  said "valid loss" "accuracy $(jq -n "$expected * 1000 | floor / 1000")"
}

@test "a validated step has the accuracy that eval gives, without ignored targets" {
  train run 2 masked/run.cfg parallel.pp=2 eval.every=5
  accuracy=$(apt-train eval run -c "$CASES/masked/run.cfg" --json |
    jq -e 'select((.valid_accuracy * .targets | . - round | fabs) < 1e-9) | .valid_accuracy')
  holds run "map(select(.valid_accuracy).step) == [5, 10] and .[-1].valid_accuracy == $accuracy and $accuracy > 0"
  holds run 'all(has("accuracy") | not)'
  grep -ac valid/accuracy run/events.out.tfevents.*
  train plain 1 mlp/run.cfg
  holds plain '.[-1] | has("valid_loss") and (has("valid_accuracy") | not)'
}
