#!/usr/bin/env bats
# data.document_mask, and attention's window.
# shellcheck disable=SC2086 # APART is several words
load helpers

@test "masked documents train as samples of their own do, with learned positions and with rope" {
  for model in "gpt2 context=12;" "llama kv_heads=2;"; do
    rm -rf apart masked split open
    write_documents $model
    train apart 1 documents.cfg $APART
    train masked 1 documents.cfg
    same_to_rounding masked apart
    train split 8 documents.cfg parallel.mp=2 parallel.dp=2 parallel.pp=2 parallel.sequence=true \
      train.micro_batches=2 parallel.recompute=block.0
    same_to_rounding split apart
    train open 1 documents.cfg data.document_mask=false
    differ open/metrics.jsonl apart/metrics.jsonl
  done
}

@test "the mask is part of a run" {
  write_documents llama "kv_heads=2;"
  train whole 1 documents.cfg
  train run 1 documents.cfg --stop-at=2
  run -2 train run 1 documents.cfg data.document_mask=false
  said "other settings" "data.document_mask (true to false)"
  train run 1 documents.cfg
  same_bits run whole
}

@test "a mask that could not work, or would do nothing, is refused" {
  run -2 train run 1 llama/run.cfg data.document_mask=true
  said "data.document_mask" "end token" "data.tokenizer"
  run -2 train run 1 masked/run.cfg data.document_mask=true
  said "data.document_mask has no effect"
  write_documents llama "kv_heads=2;"
  echo '{"prompt": "a", "completion": "b"}' >rows.jsonl
  run -2 train run 1 documents.cfg data.train=rows.jsonl data.valid=rows.jsonl
  said "data.document_mask has no effect"
}

@test "a mask on text without documents gets a warning" {
  write_documents llama "kv_heads=2;"
  run -0 train divided 1 documents.cfg
  [[ $output != *"no document ends"* ]]
  printf 'one long text %s, ' {1..99} >text.txt
  run -0 train run 1 documents.cfg data.train=text.txt
  said "data.document_mask may have no effect" "text.txt"
}

@test "a window changes the result only if it is shorter than the sample, and in no layout" {
  write_windowed 16
  matches 1 llama model.use="$PWD/windowed.cfg"
  write_windowed 15
  train short 1 llama/run.cfg model.use="$PWD/windowed.cfg"
  differ short/metrics.jsonl run/metrics.jsonl
  write_windowed 5
  train one 1 llama/run.cfg model.use="$PWD/windowed.cfg"
  train split 6 llama/run.cfg model.use="$PWD/windowed.cfg" parallel.mp=3 parallel.pp=2 parallel.sequence=true
  same_to_rounding split one
  run -0 apt-train export one --to hf
  said MistralForCausalLM
}
