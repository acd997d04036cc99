#!/usr/bin/env bats
# The shipped classifiers, trained until they have learned.
load ../cli/helpers

@test "the examples learn to tell shapes apart, and the page charts their accuracy" {
  local data=data.train=$BUILD/examples/shapes.safetensors
  train convnet 1 "$SOURCE/configs/convnet.cfg" "$data" train.steps=200
  holds convnet '(.[-1].valid_accuracy | numbers) > 0.7'
  train vit 2 "$SOURCE/configs/vit.cfg" "$data" train.steps=250
  holds vit '(.[-1].valid_accuracy | numbers) > 0.45'
  apt-train report convnet vit --to shapes.html
  grep "<figcaption>Validation accuracy" shapes.html
}
