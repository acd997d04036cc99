#!/usr/bin/env bats
# parallel.cp, and parallel.ep outside experts. The models have 6 heads, so cp 2 and 3 split those
# in attention, and 4, 5 and 7 the queries.
# shellcheck disable=SC2154 # Bats sets output
load helpers
load hf

# like_one RANKS CASE [KEY=VALUE]...: with cp on all those ranks.
like_one() {
  rm -rf one split
  train one 1 "${@:2}" train.device=cpu checkpoint.keep=none
  train split "$@" parallel.cp="$1" checkpoint.keep=none
  same_to_rounding split one
}

@test "cp matches PyTorch beside mp, sequence, dp, ep, pp, ZeRO and recomputation" {
  matches 7 llama parallel.cp=7 parallel.recompute=block.*
  matches 8 gpt2 parallel.{cp,mp,pp}=2 parallel.sequence=true parallel.schedule=zb-h1 train.micro_batches=2
  matches 8 masked parallel.{cp,ep,dp}=2 parallel.zero=3
}

@test "cp keeps packed examples apart, and draws their dropout as one rank does" {
  matches 4 dropout parallel.cp=4 train.micro_batches=2
  rm -r run
  matches 5 dropout 'parallel.meshes=({cp=3;},{cp=2;})'
}

@test "cp masks documents and windows" {
  write_documents gpt2 "context=12; dropout=0.2;"
  like_one 5 documents.cfg
  write_documents llama "kv_heads=2; window=3;"
  like_one 4 documents.cfg data.document_mask=false
}

@test "cp trains adapters and pairs, and scores as one rank does" {
  train lora 5 peft/run.cfg model.load="$HF/llama" lora.load="$CASES/peft/llama" parallel.cp=5
  agree lora/metrics.jsonl "$CASES/peft/llama/expected.jsonl" 1e-5 2e-5
  on 3 apt-train eval lora -c "$HF/run.cfg" -s parallel.cp=3 --json >scores
  holds lora "(.[-1].valid_loss - $(jq .valid_loss scores) | fabs) < 1e-5"
  train pairs 3 chat/dpo.cfg parallel.cp=3 checkpoint.keep=none
  agree pairs/metrics.jsonl "$CASES/chat/dpo.expected.jsonl" 1e-5 2e-5
}

@test "layers that cannot split positions gather them" {
  for cp in 2 5; do
    train "$cp" "$cp" hf/run.cfg model.load="$HF/qwen3_5" parallel.cp="$cp" parallel.zero=1 checkpoint.keep=none
    agree "$cp/metrics.jsonl" "$HF/qwen3_5/expected.jsonl" 1e-5 2e-5
  done
}

@test "a run resumes between cp, ep and one rank, and records both" {
  train run 4 llama/run.cfg parallel.cp=2 parallel.ep=2 parallel.zero=3 --stop-at=3
  jq -e '(.meshes[0] | [.cp, .ep, .dp]) == [2, 2, 1] and .settings["parallel.cp"] == {value: "2", origin: "given"}' run/run.json
  apt-train report run --to page.html
  grep -F 'mp 1 &times; ep 2 &times; cp 2 &times; dp 1' page.html
  train run 3 llama/run.cfg parallel.ep=3 parallel.zero=2 --stop-at=6
  train run 1 llama/run.cfg
  agree run/metrics.jsonl "$CASES/llama/expected.jsonl" 1e-5 2e-5
}

@test "plan counts the bytes over cp and ep, and its settings can be pasted" {
  local plan=(apt-train plan -c "$CASES/llama/run.cfg" -n 6 -s parallel.cp=3 -s parallel.ep=2)
  "${plan[@]}" --json | jq -e '[.cp, .ep, .axes] == [3, 2, {}] and
    all(.ranks[]; .sent_cp_bytes > 0 and .sent_ep_bytes > 0 and .sent_bytes == .sent_cp_bytes + .sent_ep_bytes)'
  "${plan[@]}" >summary
  grep -E '^mesh .* sent: mp +dp +pp +ep +cp$' summary
  { echo "extends = \"$CASES/llama/run.cfg\";" && sed -n '/^parallel = /,$p' summary; } >pasted.cfg
  run -0 apt-train plan -c pasted.cfg -n 6
  said "$(grep '^layout.*ep 2 x cp 3' summary)"
  run -0 apt-train plan -c "$CASES/mlp/run.cfg" -n 2 -s parallel.cp=2
  said "note: no layer has positions to split over cp"
}

@test "a GPU gives one rank's result on ranges of queries, some of them empty" {
  use_emulator
  write_documents gpt2 "context=12; dropout=0.2;"
  like_one 7 documents.cfg data.seq_len=6 data.valid=
}
