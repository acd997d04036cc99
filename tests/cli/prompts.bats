#!/usr/bin/env bats
# sample --prompts, and weights that stay in 16 bits.
load helpers

greedy() { apt-train sample "$@" --tokenizer bytes --temperature 0 --tokens 12; }

@test "prompts in a batch get the texts that they get alone, in order" {
  jq -nc '["a", "the quick brown fox", "z" * 25, "two\nlines", "q"] | to_entries[] | {id: .key, prompt: .value}' >in.jsonl
  for family in gpt2 llama qwen3; do
    greedy "$CASES/hf/$family" --prompts in.jsonl --batch 1 >alone.jsonl
    greedy "$CASES/hf/$family" --prompts - --batch 3 < <(cat in.jsonl) | cmp - alone.jsonl
    greedy "$CASES/hf/$family" --prompts in.jsonl | cmp - alone.jsonl
    jq -c 'del(.completion)' alone.jsonl | cmp - in.jsonl
    jq -es 'map(.completion) | unique | length > 1' alone.jsonl
  done
}

@test "the first row draws as --prompt does, and equal rows draw apart" {
  write_examples
  train run 1 examples.cfg train.steps=60 data.tokenizer=chars
  printf '{"prompt": "the"}\n%.0s' 1 2 3 4 5 6 >in.jsonl
  apt-train sample run --prompts in.jsonl --tokens 9 --temperature 1.2 --top-k 9 >out.jsonl
  prints "the$(jq -sj '.[0].completion' out.jsonl)" apt-train sample run --prompt the --tokens 9 --temperature 1.2 --top-k 9
  jq -es 'map(.completion) | unique | length > 1' out.jsonl
}

@test "a row that cannot be continued is refused before any is printed" {
  printf '{"prompt": "a"}\n{"text": "b"}\n' >in.jsonl
  run -2 greedy "$CASES/hf/llama" --prompts in.jsonl
  said "in.jsonl:2" '"prompt"'
  [ "${#lines[@]}" = 1 ]
  run -2 greedy "$CASES/hf/llama" --prompts - <<<'{"prompt": "a", "completion": "b"}'
  said "completion" "already"
  run -2 greedy "$CASES/hf/llama" --prompts - <<<'{"prompt": "a"'
  said "JSON"
  run -2 greedy "$CASES/hf/llama" --prompts in.jsonl --prompt a
  said "not both"
  run -2 greedy "$CASES/hf/llama" --prompt a --batch 2
  said "--batch has no effect"
}

@test "weights in 16 bits give the text that they give when widened" {
  for type in bf16 f16; do
    apt-train export "$CASES/hf/gpt2" --to "$type" --dtype "$type"
    apt-train export "$type" --to "wide-$type" --dtype f32
    greedy "$type" --prompt "the quick brown fox jumps over" >narrow.txt
    greedy "wide-$type" --prompt "the quick brown fox jumps over" | cmp - narrow.txt
  done
}
