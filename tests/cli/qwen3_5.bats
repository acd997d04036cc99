#!/usr/bin/env bats
# Qwen3.5: the causal convolution and the gated delta rule, in a whole model.
# shellcheck disable=SC2154 # Bats sets stderr
load helpers
load hf

QWEN=$HF/qwen3_5
SMALL="attention_period = 2; kv_heads = 2; head_size = 8; key_heads = 2; key_size = 4; value_heads = 4; value_size = 3;"

qwen() { train "$1" "$2" hf/run.cfg model.load="$QWEN" "${@:3}"; }

# With 3 ranks a key head is shared between two, and with 5 one has no head.
@test "Qwen3.5 trains as in transformers under any layout" {
  while read -r ranks layout; do
    rm -rf run
    # shellcheck disable=SC2086
    qwen run "$ranks" checkpoint.keep=none $layout
    agree run/metrics.jsonl "$QWEN/expected.jsonl" 1e-5 2e-5
  done <<'EOF'
1 train.micro_batches=3 parallel.recompute=block.*
3 parallel.mp=3 parallel.sequence=true
5 parallel.mp=5
4 parallel.mp=2 parallel.pp=2 parallel.schedule=zb-h1 train.micro_batches=2
3 parallel.dp=3 parallel.zero=3 parallel.recompute=block.0.delta
EOF
}

@test "split by heads, a block of the delta rule sends one sum each way, even where a key head is shared" {
  for ranks in 2 3; do
    apt-train plan -c "$HF/run.cfg" -s model.load="$QWEN" -n $ranks -s parallel.mp=$ranks --show program >plan.txt
    prints "block.0.delta.out d(block.0.delta.norm)" paste -sd ' ' \
      <(sed -nE '/optimizer/d; s/^> .* over mp: ([^,]*block.0.delta[^,]*),.*/\1/p' plan.txt)
  done
}

@test "Qwen3.5's export has every tensor as it was, also those of the vision tower and the drafting block" {
  run -0 --separate-stderr apt-train export "$QWEN" --to out
  [[ $stderr != *ignor* ]]
  for tensor in mtp.fc.weight model.visual.pos_embed.weight model.language_model.layers.1.self_attn.q_proj.weight \
    model.language_model.layers.2.linear_attn.{A_log,dt_bias,conv1d.weight,in_proj_qkv.weight}; do
    prints "$(tensor_bytes "$QWEN" "$tensor")" tensor_bytes out "$tensor"
  done
  header out/model.safetensors '.["model.language_model.layers.0.linear_attn.conv1d.weight"].shape == [40, 1, 4]'
  jq -e '.model_type == "qwen3_5" and .text_config.rope_parameters.mrope_section == [1, 1, 0]' out/config.json
}

@test "Qwen3.5 loads from an interval in the place of a list of layers, and without its wrapper" {
  local loss
  loss=$(score "$QWEN")
  copy qwen3_5 'del(.text_config.layer_types)'
  prints "$loss" score model
  copy qwen3_5 '.text_config'
  prints "$loss" score model
  copy qwen3_5 '.text_config.attn_output_gate = false'
  run -2 apt-train eval model -c "$HF/run.cfg"
  said attn_output_gate "only true"
}

@test "Qwen3.5's greedy text is that of transformers, alone and in a batch" {
  prints "$(jq -r .greedy "$QWEN/expected.json")" greedy "$QWEN" --prompt "$(jq -r .prompt "$QWEN/expected.json")" --tokens 24
  jq -nc '"a", "the quick brown fox", "z" * 70, "ab", "q" | {prompt: .}' >in.jsonl
  greedy "$QWEN" --prompts in.jsonl --tokens 12 --batch 1 >alone.jsonl
  greedy "$QWEN" --prompts in.jsonl --tokens 12 --batch 3 | cmp - alone.jsonl
  jq -es 'map(.completion) | unique | length > 1' alone.jsonl
}

@test "Qwen3.5 trains in 16 bits, and with an adapter that both exports keep" {
  qwen half 2 parallel.mp=2 amp.level=O2 amp.dtype=fp16 amp.loss_scale=64 train.steps=1
  agree <(jq -c '{step, loss, grad_norm}' half/metrics.jsonl) <(sed 1q "$QWEN/expected.jsonl") 1e-3 1e-2
  local lora=(lora.rank=2 'lora.train=["block.*.delta.rule"]' optimizer.lr=0.2)
  qwen run 1 "${lora[@]}"
  qwen split 3 "${lora[@]}" parallel.mp=3
  same_to_rounding split run
  for format in hf peft; do
    apt-train export run --to "$format" --format $format --dtype f32
    scores_as_run "$format" run
  done
}

@test "Qwen3.5's masked documents and packed examples train as they do apart" {
  write_documents qwen3_5 "$SMALL"
  train masked 3 documents.cfg parallel.mp=3
  # shellcheck disable=SC2086
  train apart 1 documents.cfg $APART
  same_to_rounding masked apart
  write_examples
  sed -i "1s/.*/model = { use = \"qwen3_5\"; vars = { vocab = 257; width = 24; depth = 2; heads = 6; ffn = 20; $SMALL }; };/" examples.cfg
  run -0 apt-train plan -c examples.cfg -n 1 --show program
  grep 'delta_rule(.*positions' <<<"$output"
  train packed 1 examples.cfg train.micro_batches=1
  train alone 1 examples.cfg train.micro_batches=9
  same_to_rounding packed alone
  apt-train export packed --to out
  jq -e '.model_type == "qwen3_5_text" and .layer_types == ["linear_attention", "full_attention"]' out/config.json
}

@test "the shipped Qwen3.5 has the size of the 9B's language model" {
  apt-train plan -c "$HF/run.cfg" -s model.load= -s model.use=qwen3_5 -n 1 --json | jq -e '.parameters == 8953803264'
}

@test "on emulated GPUs, Qwen3.5 trains and writes as in transformers" {
  use_emulator
  qwen run 3 parallel.mp=3 checkpoint.keep=none
  agree run/metrics.jsonl "$QWEN/expected.jsonl" 1e-5 2e-5
  jq -c '{prompt}, {prompt: "ab"}' "$QWEN/expected.json" >in.jsonl
  greedy "$QWEN" --prompts in.jsonl --tokens 8 >cpu.jsonl
  EMULATED_TALLY=tally "$PROGRAM" sample "$QWEN" --tokenizer bytes --temperature 0 --prompts in.jsonl --tokens 8 | cmp - cpu.jsonl
  [ -s tally ]
}

@test "on an emulated GPU, wide heads with long memories follow the CPU" {
  use_emulator
  train cpu 1 delta/run.cfg train.device=cpu
  train full 1 delta/run.cfg train.device=cuda
  same_to_rounding full cpu
  train half 1 delta/run.cfg train.device=cuda amp.level=O2
  follows half/metrics.jsonl cpu/metrics.jsonl bf16
  local long=(--tokenizer bytes --temperature 0 --tokens 4 --prompt "$(printf 'abcde%.0s' {1..30})")
  apt-train sample cpu "${long[@]}" >cpu.txt
  "$PROGRAM" sample cpu "${long[@]}" | cmp - cpu.txt
}
