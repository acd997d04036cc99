#!/usr/bin/env bats
# Mixtures of experts, beside transformers in float64. Any GPU here is emulated.
load helpers
load hf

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

# adapts_like_peft FAMILY RANKS [KEY=VALUE]...: the run is in a folder of the family's name.
adapts_like_peft() {
  train "$1" "$2" peft/run.cfg model.load="$HF/$1" lora.load="$CASES/peft/$1" "${@:3}" &&
    agree "$1/metrics.jsonl" "$CASES/peft/$1/expected.jsonl" 1e-5 2e-5
}

shapes_of() { header_of "$1/adapter_model.safetensors" | jq -S 'del(.__metadata__) | map_values(.shape)'; }

@test "PEFT's adapters on experts, fused or not, train as in PEFT, and all exports score alike" {
  while read -r family ranks layout; do
    # shellcheck disable=SC2086
    adapts_like_peft "$family" "$ranks" $layout
    apt-train export "$family" --to "$family-peft" --format peft
    apt-train export "$family" --to "$family-hf" --dtype f32
    scores_as_run "$family-peft" "$family"
    scores_as_run "$family-hf" "$family"
  done <<'EOF'
mixtral 3 parallel.ep=3 parallel.dispatch=all-to-all parallel.recompute=block.*
qwen2_moe 4 parallel.ep=2 parallel.mp=2 parallel.zero=3 train.micro_batches=2
qwen3_moe 4 parallel.cp=2 parallel.pp=2 parallel.schedule=zb-h1
EOF
  for family in qwen2_moe qwen3_moe; do diff <(shapes_of "$family-peft") <(shapes_of "$CASES/peft/$family"); done
  jq -e '.target_modules == null and (.target_parameters | length) == 4
    and [.rank_pattern[], .alpha_pattern[]] == [6, 6, 10, 10]' mixtral-peft/adapter_config.json
  # PEFT would take a bare gate_proj for the experts' too.
  jq -e '.target_modules | index("q_proj") and index("model.layers.1.mlp.shared_expert.gate_proj")' \
    qwen2_moe-peft/adapter_config.json
}

@test "new adapters on experts, with dropout and on nf4, give one rank's result" {
  local lora=(hf/balance.cfg lora.rank=2 lora.alpha=3 lora.rank_stabilized=true lora.dropout=0.3
    model.storage=nf4 optimizer.lr=0.5)
  train one 1 "${lora[@]}" train.micro_batches=1
  train run 4 "${lora[@]}" parallel.ep=2 parallel.mp=2 parallel.dispatch=all-to-all --stop-at=2
  train run 2 "${lora[@]}" parallel.cp=2 train.micro_batches=3
  same_to_rounding run one
  apt-train export run --to merged --dtype f32
  jq -en "($(score merged) - $(score one) | fabs) < 1e-5"
  run -0 apt-train export run --to adapter --format peft
  said "lora_dropout is 0"
  jq -e '.lora_dropout == 0 and (.target_parameters | all(test("experts")))' adapter/adapter_config.json
  jq -en "($(score adapter -s model.storage=nf4) - $(score one) | fabs) < 1e-5"
}

@test "an adapter's dropout acts within the experts, and only in training" {
  local lora=(hf/run.cfg model.load="$HF/mixtral" lora.rank=2 'lora.layers=block.*.mlp.experts' train.steps=1)
  train kept 1 "${lora[@]}"
  train dropped 1 "${lora[@]}" lora.dropout=0.9
  jq -es '.[0].loss == .[1].loss and .[1].grad_norm > 2 * .[0].grad_norm' {kept,dropped}/metrics.jsonl
  apt-train export dropped --to merged --dtype f32
  scores_as_run merged dropped
}

@test "what a PEFT folder cannot say of experts is refused by name" {
  train run 1 hf/run.cfg model.load="$HF/mixtral" lora.rank=2 train.steps=1 'lora.train=block.1.mlp.experts.up'
  run -2 apt-train export run --to refused --format peft
  said "block.1.mlp.experts in full" "use --format hf"
  while IFS='|' read -r family filter words; do
    rm -rf adapter && cp -r "$CASES/peft/$family" adapter
    jq "$filter" "$CASES/peft/$family/adapter_config.json" >adapter/adapter_config.json
    run -2 apt-train eval adapter --base "$HF/$family" -c "$HF/run.cfg"
    said "$words"
  done <<'EOF'
mixtral|.exclude_modules = ["experts.2.w3"]|experts.2.w3 has no adapter, unlike the first
mixtral|.alpha_pattern = {w2: 1}|alpha_pattern covers model.layers.0.block_sparse_moe.experts.0.w2
qwen2_moe|.rank_pattern = {}|would have to be
qwen2_moe|.rank_pattern = {gate_up_proj: 0}|must give a rank
qwen3_moe|.target_parameters += ["k_proj.weight"]|target_parameters covers model.layers.0.self_attn.k_proj.weight
EOF
}

@test "emulated GPUs match transformers, with either way of moving tokens" {
  use_emulator
  like_transformers qwen2_moe 2 parallel.ep=2 parallel.dispatch=gather
  EMULATED_ORDER=random balances 4 parallel.ep=2 parallel.pp=2 parallel.dispatch=all-to-all
  EMULATED_MISSING=nccl like_transformers mixtral 3 parallel.ep=3 parallel.dispatch=all-to-all
  rm -r qwen2_moe
  adapts_like_peft qwen2_moe 2 parallel.pp=2 parallel.schedule=zb-h1 train.micro_batches=4
}

@test "in 16 bits an emulated GPU takes small experts in one call, or warns that it cannot" {
  use_emulator
  local half=(hf/run.cfg model.load="$HF/mixtral" amp.level=O2 amp.dtype=fp16 amp.loss_scale=256 train.steps=1)
  EMULATED_TALLY=tally train grouped 1 "${half[@]}"
  grep -c grouped tally
  agree grouped/metrics.jsonl <(sed 1q "$HF/mixtral/expected.jsonl") 1e-3 1e-2
  EMULATED_MISSING=libcublas.so run -0 train apart 1 "${half[@]}"
  said "warning" "small experts will be slow"
  follows apart/metrics.jsonl grouped/metrics.jsonl fp16
}
