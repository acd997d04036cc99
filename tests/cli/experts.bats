#!/usr/bin/env bats
# Mixtures of experts, beside transformers in float64. Any GPU here is emulated.
load helpers
load hf

EMULATED=$BUILD/tests/apt-train-emulated

# like_transformers FAMILY RANKS [KEY=VALUE]...: the run is in a folder of the family's name.
like_transformers() {
  rm -rf "$1"
  train "$1" "$2" hf/run.cfg model.load="$HF/$1" "${@:3}" &&
    agree "$1/metrics.jsonl" "$HF/$1/expected.jsonl" 1e-5 2e-5
}

# balances RANKS [KEY=VALUE]...: on packed examples.
balances() {
  rm -rf run
  train run "$1" hf/balance.cfg checkpoint.keep=none "${@:2}" &&
    agree run/metrics.jsonl "$HF/olmoe/balance.jsonl" 1e-5 2e-5 &&
    holds run "[., $(jq -s . "$HF/olmoe/balance.jsonl")] | transpose | all(
      (.[0].balance_loss / .[1].balance_loss - 1 | fabs) < 1e-5
      and (.[0].busiest_expert - .[1].busiest_expert | fabs) < 1e-6)"
}

@test "each family of experts trains and samples as in transformers, and its export scores alike" {
  while read -r family ranks layout; do
    # shellcheck disable=SC2086
    like_transformers "$family" "$ranks" $layout
    apt-train export "$family" --to "$family.out" --dtype f32
    scores_as_run "$family.out" "$family"
    jq -e --arg type "$family" '.model_type == $type' "$family.out/config.json"
    prints "$(jq -r .greedy "$HF/$family/expected.json")" \
      greedy "$HF/$family" --prompt "$(jq -r .prompt "$HF/$family/expected.json")" --tokens 24
  done <<'EOF'
mixtral 5 parallel.ep=5 parallel.dispatch=all-to-all
olmoe 4 parallel.ep=2 parallel.dp=2 parallel.zero=3 parallel.dispatch=gather parallel.recompute=block.*
qwen2_moe 4 parallel.ep=2 parallel.mp=2 parallel.sequence=true parallel.dispatch=all-to-all
qwen3_moe 6 parallel.ep=3 parallel.pp=2 parallel.schedule=zb-v parallel.dispatch=all-to-all
EOF
  holds mixtral 'all(.balance_loss == 0 and .busiest_expert > 1)'
  jq -e '.mlp_only_layers == [1]' qwen3_moe.out/config.json
}

@test "fused experts are read, and each is exported as a tensor of its own" {
  header "$HF/olmoe/model.safetensors" '.["model.layers.1.mlp.experts.gate_up_proj"].shape == [6, 16, 24]'
  apt-train export "$HF/olmoe" --to out
  header out/model.safetensors '.["model.layers.1.mlp.experts.5.up_proj.weight"].shape == [8, 24]'
  prints "$(score "$HF/olmoe")" score out
  copy mixtral '.num_local_experts = 3'
  run -2 apt-train eval model -c "$HF/run.cfg"
  said "block_sparse_moe.gate.weight is [4, 24]"
  copy olmoe '.clip_qkv = 8'
  run -2 apt-train eval model -c "$HF/run.cfg"
  said "clip_qkv is not supported"
}

@test "the balance is each example's own, however examples are packed and split" {
  balances 1 train.micro_batches=1
  balances 1 train.micro_batches=4
  balances 8 parallel.ep=2 parallel.cp=2 parallel.pp=2 parallel.dispatch=all-to-all
  apt-train report run --to page.html
  grep -F "Busiest expert" page.html
  grep -F "Balance loss" page.html
}

@test "a sample of masked documents has one balance term" {
  write_documents moe "balance = 1;"
  train masked 1 documents.cfg train.steps=1
  # shellcheck disable=SC2086
  train apart 1 documents.cfg train.steps=1 $APART
  jq -es '(.[0].loss / .[1].loss - 1 | fabs) < 1e-6 and .[0].busiest_expert == .[1].busiest_expert
    and .[0].balance_loss < .[1].balance_loss' {masked,apart}/metrics.jsonl
}

@test "the balance term does not keep a model from its export" {
  train run 1 hf/balance.cfg
  apt-train export run --to out --dtype f32
  prints "$(score run)" score out
}

@test "both ways of moving tokens give the same bits, and a run resumes under another degree" {
  like_transformers qwen3_moe 3 parallel.ep=3 parallel.dispatch=gather
  run -0 train exchanged 3 hf/run.cfg model.load="$HF/qwen3_moe" parallel.ep=3 parallel.dispatch=all-to-all
  same_bits exchanged qwen3_moe
  train parts 4 hf/run.cfg model.load="$HF/qwen3_moe" parallel.ep=2 parallel.dp=2 parallel.zero=1 --stop-at=1
  train parts 2 hf/run.cfg model.load="$HF/qwen3_moe" parallel.mp=2
  same_to_rounding parts qwen3_moe
}

@test "Muon takes each expert's matrices apart, as PyTorch's would" {
  train run 4 hf/muon.cfg model.load="$HF/qwen3_moe" parallel.ep=2 parallel.mp=2
  agree run/metrics.jsonl "$HF/qwen3_moe/muon.jsonl" 1e-5 2e-5
}

@test "LoRA leaves routers and experts alone, and nf4 keeps the experts too" {
  local lora=(hf/run.cfg model.load="$HF/mixtral" lora.rank=2 optimizer.lr=0.2)
  train run 2 "${lora[@]}" parallel.ep=2
  apt-train export run --to adapter --format peft --dtype f32
  scores_as_run adapter run
  jq -e '(.target_modules | sort) == ["k_proj", "o_proj", "q_proj", "v_proj"]' adapter/adapter_config.json
  train one 1 "${lora[@]}" model.storage=nf4
  train four 4 "${lora[@]}" model.storage=nf4 parallel.ep=2 parallel.mp=2
  same_to_rounding four one
  apt-train export four --to merged --dtype f32
  scores_as_run merged one
  apt-train export "$HF/mixtral" --to plain --dtype f32
  local expert=model.layers.0.block_sparse_moe.experts.3.w2.weight
  [ "$(tensor_bytes merged $expert)" != "$(tensor_bytes plain $expert)" ]
  train routed 1 "${lora[@]}" 'lora.layers=["block.*.mlp.router"]' train.steps=1
  run -2 apt-train export routed --to refused --format peft
  said "block.0.mlp.router" "use --format hf"
}

@test "emulated GPUs match transformers, with either way of moving tokens" {
  [ -x "$EMULATED" ] || skip "this build has no CUDA, NCCL or BLAS"
  export PROGRAM=$EMULATED
  like_transformers qwen2_moe 2 parallel.ep=2 parallel.dispatch=gather
  EMULATED_ORDER=random balances 4 parallel.ep=2 parallel.pp=2 parallel.dispatch=all-to-all
  EMULATED_MISSING=nccl like_transformers mixtral 3 parallel.ep=3 parallel.dispatch=all-to-all
}

@test "in 16 bits an emulated GPU takes small experts in one call, or warns that it cannot" {
  [ -x "$EMULATED" ] || skip "this build has no CUDA, NCCL or BLAS"
  local half=(hf/run.cfg model.load="$HF/mixtral" amp.level=O2 amp.dtype=fp16 amp.loss_scale=256 train.steps=1)
  EMULATED_TALLY=tally PROGRAM=$EMULATED train grouped 1 "${half[@]}"
  grep -c grouped tally
  agree grouped/metrics.jsonl <(sed 1q "$HF/mixtral/expected.jsonl") 1e-3 1e-2
  EMULATED_MISSING=libcublas.so PROGRAM=$EMULATED run -0 train apart 1 "${half[@]}"
  said "warning" "small experts will be slow"
  follows apart/metrics.jsonl grouped/metrics.jsonl fp16
}
