#!/usr/bin/env bats
# Whole run folders that release 0.1.0 wrote. tests/cases/released/write says how.
load helpers

RELEASED=$CASES/released

copy_run() {
  rm -rf "$1"
  cp -R "$RELEASED/$1" .
}

# resumes NAME RANKS [KEY=VALUE]...: finishes a copy of that run, with nothing to remark on.
resumes() {
  local name=$1 ranks=$2
  shift 2
  copy_run "$name"
  run -0 train "$name" "$ranks" "released/$name.cfg" "$@"
  said "resuming from" "after step 3"
  [[ $output != *warning* ]]
}

goes_on_in_fp32() {
  resumes "$@"
  agree "$1/metrics.jsonl" "$RELEASED/$1.jsonl" 1e-5 2e-5
}

@test "released: AdamW goes on, with a weight tied across stages" {
  goes_on_in_fp32 tied 2 parallel.pp=2
  goes_on_in_fp32 tied 1
  goes_on_in_fp32 tied 4 parallel.mp=2 parallel.dp=2 parallel.zero=2
}

@test "released: the best checkpoint is still known as the best" {
  copy_run tied
  run -0 train tied 1 released/tied.cfg --stop-at=3
  said "best: valid 3.1112" step-00000002
  run -0 train tied 1 released/tied.cfg --stop-at=4
  said "best: valid 2.8139" step-00000004
  [ "$(echo tied/step-*)" = tied/step-00000004 ]
}

@test "released: a loaded model goes on, with its tokenizer and momentum" {
  goes_on_in_fp32 loaded 1
  goes_on_in_fp32 loaded 2 parallel.mp=2
}

@test "released: fp16 goes on, with its loss scale and its count of clean steps" {
  local scales='[.loss_scale, .skipped]' finite='select(.skipped | not)' ranks
  for ranks in 1 2; do
    resumes fp16 "$ranks" parallel.pp="$ranks"
    diff <(jq -c "$scales" fp16/metrics.jsonl) <(jq -c "$scales" "$RELEASED/fp16.jsonl")
    jq -c "$finite" fp16/metrics.jsonl >got
    jq -c "$finite" "$RELEASED/fp16.jsonl" >expected
    follows got expected fp16
  done
}

@test "released: momentum goes on from uneven ZeRO pieces, and frozen weights keep their bits" {
  resumes frozen 4 parallel.mp=2 parallel.dp=2 parallel.zero=3
  follows frozen/metrics.jsonl "$RELEASED/frozen.jsonl" bf16
  resumes frozen 1
  follows frozen/metrics.jsonl "$RELEASED/frozen.jsonl" bf16

  apt-train export "$RELEASED/frozen" --to before
  apt-train export frozen --to after
  cmp <(tensor_bytes before model.embed_tokens.weight) <(tensor_bytes after model.embed_tokens.weight)
  run -1 cmp <(tensor_bytes before lm_head.weight) <(tensor_bytes after lm_head.weight)
}

@test "released: inspect, eval, sample, export and report give what they gave" {
  local name tolerance
  for name in tied:1e-5 loaded:1e-5 fp16:5e-4 frozen:4e-3; do
    tolerance=${name#*:} name=${name%:*}
    copy_run "$name"
    apt-train inspect "$name" --json | jq -e '.format == 2 and .step == 3 and .samples == 12'
    apt-train eval "$name" -c "$RELEASED/$name.cfg" --json |
      jq -e "(.valid_loss / $(jq .valid_loss "$RELEASED/$name.json") - 1 | fabs) <= $tolerance"
    prints "$(jq -r .text "$RELEASED/$name.json")" \
      apt-train sample "$name" --prompt 10 --tokens 5 --temperature 0
    apt-train export "$name" --to "$name.hf"
    prints "$(jq -r .weights "$RELEASED/$name.json")" cksum <"$name.hf/model.safetensors"
  done
  cmp loaded.hf/tokenizer.json "$RELEASED/base/tokenizer.json"

  run -0 apt-train report tied loaded fp16 frozen --to all.html
  [[ $output != *warning* ]]
  grep -F "mp 2 x dp 2" all.html
  grep -F "3.1112" all.html
  grep -F "<figcaption>Tokens per second" all.html
}
