#!/usr/bin/env bats
# Packed examples under dropout. tests/cli/gpu.bats has them on a GPU.
load helpers

@test "packed examples get the dropout masks that the release drew for them unpacked" {
  run -0 apt-train plan -c "$CASES/dropout/run.cfg" -n 1 --show program
  [[ $output == *"dropout("*origins* ]]
  matches 1 dropout train.micro_batches=1
  rm -r run
  matches 8 dropout parallel.{mp,dp,pp}=2 parallel.sequence=true parallel.recompute=block.0 train.micro_batches=2
  rm -r run
  matches 3 dropout parallel.mp=3 'parallel.shard=({layer="dropout"; in=["-","-","mp"];})'
}

@test "dropout of packed examples may come before a pending sum" {
  train one 1 dropout/run.cfg model.vars.bias=false
  train split 3 dropout/run.cfg model.vars.bias=false parallel.mp=3
  same_to_rounding split one
}

@test "masked documents of a stream are dropped alike beside examples, in any packing" {
  write_documents gpt2 "context=12; dropout=0.2;"
  local mix="data.train=({path=\"$CASES/dropout/rows.jsonl\";}, {path=\"ids.u16\";})"
  sed -i 's/batch = 4/batch = 8/' documents.cfg
  train alone 1 documents.cfg "$mix" train.micro_batches=8
  train packed 1 documents.cfg "$mix" train.micro_batches=1
  same_to_rounding packed alone
}

@test "a stream's dropout reads no origins" {
  run -0 apt-train plan -c "$CASES/gpt2/seeded.cfg" -n 1 --show program
  [[ $output == *"dropout("* && $output != *origins* ]]
}
