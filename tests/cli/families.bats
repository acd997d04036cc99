#!/usr/bin/env bats
# The families beyond GPT-2 and Llama, and what the family language does for them.
# shellcheck disable=SC2154 # Bats sets stderr
load helpers
load hf

FAMILIES="mistral gemma2 gemma3_text phi3 smollm3 olmo2 olmo3 granite gpt_neox"

# apart LOSS LOSS: by more than rounding.
apart() { jq -en "($1 - $2 | fabs) > 1e-4"; }

@test "each later family trains as in transformers, and its export scores as the run did" {
  while read -r family ranks layout; do
    # shellcheck disable=SC2086
    trains_and_exports "$family" "$ranks" $layout
  done <<'EOF'
mistral 1
gemma2 2 parallel.mp=2
gemma3_text 4 parallel.mp=2 parallel.pp=2 parallel.sequence=true
phi3 2 parallel.dp=2 parallel.zero=3
smollm3 3 parallel.pp=3
olmo2 3 parallel.mp=3
olmo3 2 parallel.mp=2 parallel.sequence=true parallel.recompute=block.*
granite 2 parallel.mp=2
gpt_neox 4 parallel.mp=2 parallel.pp=2
EOF
}

@test "each later family's greedy text is that of transformers, past its window" {
  for family in $FAMILIES mistral3; do
    prints "$(jq -r .greedy "$HF/$family/expected.json")" \
      greedy "$HF/$family" --prompt "$(jq -r .prompt "$HF/$family/expected.json")" --tokens 24
  done
}

@test "a text whose last token alone passes LongRoPE's original context gets the short factors" {
  run -0 greedy "$HF/phi3" --prompt quick --tokens 4
  [[ $output == "$(greedy "$HF/phi3" --prompt quick --tokens 3)"? ]]
  run -0 greedy "$HF/phi3" --prompt quick --tokens 5
  said note "pass 8 tokens"
}

@test "each later family trains in bf16, and with an adapter that both exports keep" {
  for family in $FAMILIES; do
    train "$family.half" 1 hf/run.cfg model.load="$HF/$family" amp.level=O2 train.steps=1
    agree <(jq -c '{step, loss, grad_norm}' "$family.half/metrics.jsonl") <(sed 1q "$HF/$family/expected.jsonl") 1e-2 1e-1
    train "$family" 1 hf/run.cfg model.load="$HF/$family" lora.rank=2 'lora.train=["norm"]' optimizer.lr=0.2
    for format in hf peft; do
      apt-train export "$family" --to "$family.$format" --format $format --dtype f32
      scores_as_run "$family.$format" "$family"
    done
  done
}

@test "stacked, interleaved and shifted tensors are exported as they were loaded" {
  while read -r family tensor; do
    rm -rf out
    apt-train export "$HF/$family" --to out
    prints "$(tensor_bytes "$HF/$family" "$tensor")" tensor_bytes out "$tensor"
  done <<'EOF'
phi3 model.layers.1.mlp.gate_up_proj.weight
gpt_neox gpt_neox.layers.1.attention.query_key_value.weight
gpt_neox gpt_neox.layers.1.attention.query_key_value.bias
gemma2 model.layers.0.post_feedforward_layernorm.weight
EOF
  apt-train export "$HF/gpt_neox" --to plain --format safetensors
  prints "$(score "$HF/gpt_neox")" score plain/model.safetensors -s model.use=plain/model.cfg
}

@test "transformers 4's keys give the model that 5's do, without a note" {
  while IFS=$'\t' read -r family filter; do
    copy "$family" "$filter"
    run -0 --separate-stderr apt-train eval model -c "$HF/run.cfg" --json --quiet
    jq -e ".valid_loss == $(score "$HF/$family")" <<<"$output"
    [[ $stderr != *ignoring* ]]
  done <<'EOF'
gemma2	del(.layer_types, .rope_parameters) + {hidden_act: "gelu", cache_implementation: "hybrid", sliding_window_size: 5}
gemma3_text	del(.layer_types, .rope_parameters) + {sliding_window_pattern: 3, rope_theta: 300, rope_local_base_freq: 20, rope_scaling: {rope_type: "linear", factor: 4}}
phi3	del(.rope_parameters) + {rope_theta: 50, partial_rotary_factor: 0.5, rope_scaling: {type: "su", short_factor: [1, 1.5], long_factor: [2, 7]}, full_attn_mod: 1, interpolate_factor: 1, lm_head_bias: false}
smollm3	del(.no_rope_layers, .layer_types) + {no_rope_layer_interval: 2, max_window_layers: 28, pretraining_tp: 2}
olmo3	del(.rope_parameters) + {rope_theta: 30, rope_scaling: {rope_type: "yarn", factor: 4, original_max_position_embeddings: 8}}
gpt_neox	del(.rope_parameters, .attention_bias) + {rotary_pct: 0.5, rotary_emb_base: 50}
EOF
}

@test "a rope for one type of layer takes no original context from beside it" {
  copy olmo3 '.rope_parameters.sliding_attention.rope_theta = 500000'
  local by_default
  by_default=$(score model)
  apart "$by_default" "$(score "$HF/olmo3")"
  copy olmo3 'del(.rope_parameters.sliding_attention)'
  prints "$by_default" score model
  copy olmo3 'del(.rope_parameters) + {rope_scaling: {rope_type: "yarn", factor: 4}, original_max_position_embeddings: 8}'
  run -0 --separate-stderr score model
  jq -e '. - 6.345114 | fabs < 1e-5' <<<"$output" # transformers' loss
  [[ $stderr == *"ignores: original_max_position_embeddings"* ]]
}

@test "an export has the keys of transformers 4 and 5, and no others" {
  for family in gemma3_text olmo3 gpt_neox; do apt-train export "$HF/$family" --to "$family"; done
  jq -e '.rope_theta == 300 and .rope_local_base_freq == 20 and .rope_scaling.factor == 4
    and .rope_parameters.sliding_attention == {rope_type: "default", rope_theta: 20}' gemma3_text/config.json
  jq -e '.rope_parameters.full_attention == .rope_scaling + {rope_theta}
    and (keys | map(select(startswith("sliding")))) == ["sliding_window"]' olmo3/config.json
  jq -e '.rotary_pct == 0.5 and .rotary_emb_base == 50 and .rope_parameters.partial_rotary_factor == 0.5' gpt_neox/config.json
  copy phi3 '.auto_map = {AutoConfig: "a/b--configuration_phi3.Phi3Config", AutoModelForCausalLM: "modeling_phi3.Phi3ForCausalLM"}'
  run -0 score model
  said "ignores: auto_map"
  apt-train export model --to phi3
  jq -e '.auto_map == null and .original_max_position_embeddings == 8 and .max_position_embeddings == 48
    and .rope_scaling == {type: "longrope", short_factor: [1, 1.5], long_factor: [2, 7]}' phi3/config.json
}

@test "a null window is none, and an absent one is the family's default" {
  for filter in 'del(.sliding_window)' '.sliding_window = null'; do
    copy mistral "$filter"
    rm -rf out
    apt-train export model --to out
    jq -c '[.sliding_window, has("layer_types")]' out/config.json >>found
  done
  prints '[4096,false] [null,false]' paste -sd ' ' found
}

@test "Qwen's windows start at max_window_layers, or lie where layer_types says" {
  copy qwen3 'del(.layer_types) + {use_sliding_window: true, sliding_window: 4, max_window_layers: 1}'
  late=$(score model)
  apart "$late" "$(score "$HF/qwen3")"
  prints "$late" score "$HF/qwen3" -s model.vars.window=4 -s 'model.vars.sliding="index == 1"'
  train run 1 hf/run.cfg model.load=model train.steps=1
  apt-train export run --to out --dtype f32
  jq -e '.use_sliding_window and .layer_types == ["full_attention", "sliding_attention"]' out/config.json
  scores_as_run out run
  copy qwen3 '. + {use_sliding_window: true, sliding_window: 4, layer_types: ["sliding_attention", "full_attention"]}'
  prints "$(score "$HF/qwen3" -s model.vars.window=4 -s 'model.vars.sliding="index == 0"')" score model
}

@test "model.use takes a folder's list of layers, and keeps a window that the folder does not speak of" {
  prints "$(score "$HF/smollm3")" score -s model.load="$HF/smollm3" -s model.use=llama
  write_windowed 5
  for family in llama qwen3; do
    prints "$(score "$HF/$family" -s model.vars.window=5)" score -s model.load="$HF/$family" -s model.use=windowed.cfg
  done
}

@test "a later family's setting that we would not follow is refused by name" {
  while IFS=$'\t' read -r family filter first second; do
    copy "$family" "$filter"
    run -2 apt-train eval model -c "$HF/run.cfg"
    said "model/" "$first" "$second"
  done <<'EOF'
mistral	.sliding_window = "7"	sliding_window	number
mistral	.sliding_window = -1	config.json	window
gemma2	.layer_types[1] = "chunked_attention"	layer_types is "chunked_attention"	"sliding_attention"
gemma2	.layer_types |= .[:2]	layer_types	each of the 3 layers
gemma2	.layer_types = "full_attention"	layer_types	a list
gemma2	.sliding_window = null	layer_types[0]	no sliding_window
gemma2	.num_hidden_layers = 99999999999	99999999999	blocks
gemma2	.hidden_activation = "silu"	hidden_activation	gelu_pytorch_tanh
gemma3_text	.use_bidirectional_attention = true	use_bidirectional_attention	false
gemma3_text	.attn_logit_softcapping = 50	attn_logit_softcapping	uncapped
gemma3_text	.rope_local_base_freq = 7	two values	rope_local_base_freq
gemma3_text	.rope_parameters = {rope_theta: 7}	rope_parameters has rope_theta	each type of layer
gemma3_text	.rope_parameters.full_attention = 3	rope_parameters.full_attention	an object
gemma3_text	.rope_parameters.full_attention.partial_rotary_factor = 0.5	partial_rotary_factor	only 1
phi3	.rope_parameters.rope_type = "linear"	"linear"	longrope
phi3	.rope_parameters.long_factor = [1]	long_factor	2 pairs
phi3	.original_max_position_embeddings = 9	two values	original_max_position_embeddings
phi3	.auto_map = {AutoModelForCausalLM: "modeling_own.Phi3ForCausalLM"}	auto_map	own code
phi3	.embd_pdrop = 0.1	embd_pdrop	only 0
phi3	.num_key_value_heads = 3	qkv_proj.weight is [40, 24]	[72, 24]
smollm3	.no_rope_layers[1] = "0"	no_rope_layers	number
smollm3	del(.no_rope_layers) | .no_rope_layer_interval = "index"	no_rope_layer_interval	number
smollm3	.layer_types[1] = "sliding_attention" | .sliding_window = 4	layer_types[1]	no sliding_window
olmo2	.layer_types = ["sliding_attention"]	layer_types	only "full_attention"
granite	.logits_scaling = 0	config.json	logit_divisor
gpt_neox	.rotary_pct = 0.25	two values	partial_rotary_factor
gpt_neox	del(.rope_parameters) + {rotary_emb_base: 50, rope_theta: 500}	rope_theta and rotary_emb_base	differ
gpt_neox	del(.rope_parameters) + {rotary_pct: 0.5, partial_rotary_factor: 1}	partial_rotary_factor and rotary_pct	differ
gpt_neox	del(.rope_parameters) + {partial_rotary_factor: 0.5}	partial_rotary_factor is given without rotary_pct	takes 0.25
gpt_neox	del(.rope_parameters.rope_theta) + {rope_theta: 50}	rope_theta is given without rotary_emb_base	takes 10000
gpt_neox	.head_dim = 4	head_dim	not supported
qwen2	.use_sliding_window = 1	use_sliding_window	true or false
EOF
}

@test "a seq_len beyond the model's context gets a note" {
  copy mistral '.max_position_embeddings = 16'
  run -0 apt-train eval model -c "$HF/run.cfg"
  [[ $output != *beyond* ]]
  for command in "train -o run" eval "plan -n 1"; do
    # shellcheck disable=SC2086
    run -0 apt-train $command -c "$HF/run.cfg" -s model.load=model -s data.seq_len=17
    said "note: data.seq_len is 17" "beyond the 16" max_position_embeddings
  done
}

@test "the later shipped models export from scratch, each as the plainest family that computes it" {
  printf 'abcdefghijk%.0s' {1..9} >text.txt
  cat >run.cfg <<'EOF'
model = { use = "llama"; vars = { vocab = "data_vocab"; width = 16; depth = 4; heads = 2; ffn = 8; }; };
data = { train = "text.txt"; valid = "text.txt"; tokenizer = "chars"; seq_len = 8; };
train = { steps = 3; batch = 2; }; optimizer = { lr = 0.1; };
EOF
  sed 1d run.cfg >data.cfg
  while read -r type settings; do
    rm -rf run out
    # shellcheck disable=SC2086
    train run 1 run.cfg $settings
    apt-train export run --to out
    jq -e --arg type "$type" '.model_type == $type' out/config.json
    holds run "(.[-1].valid_loss - $(apt-train eval out -c data.cfg --json | jq .valid_loss) | fabs) < 1e-5"
  done <<'EOF'
mistral model.vars.window=3
mistral model.vars.window=3 model.vars.sliding=index!=2
qwen2 model.vars.window=3 model.vars.qkv_bias=true
smollm3 model.vars.roped=index>1
phi3 model.vars.rotary_share=0.5
phi3 model.vars.residual_dropout=0.1
gemma2 model.use=gemma2 model.vars.kv_heads=1 model.vars.head_size=4 model.vars.logit_softcap=0
gemma3_text model.use=gemma3 model.vars.head_size=4 model.vars.window=3 model.vars.window_period=2
olmo2 model.use=olmo
olmo3 model.use=olmo model.vars.window=3 model.vars.local_theta=9
granite model.use=granite model.vars.kv_heads=1
gpt_neox model.use=gpt_neox model.vars.parallel=false
EOF
  train none 1 run.cfg model.vars.rotary_share=0.5 model.vars.qk_norm=true
  run -2 apt-train export none --to nowhere
  said "no Hugging Face architecture" "phi3: differs at block.0.attn.q_norm" "--format safetensors"
}

@test "the shipped models have the sizes of those that they name" {
  while read -r use parameters; do
    apt-train plan -c "$HF/run.cfg" -s model.load= -s model.use="$use" -n 1 --json | jq -e ".parameters == $parameters"
  done <<'EOF'
gemma2 2614341888
gemma3 999885952
olmo 7298617344
granite 2533539840
gpt_neox 162322944
EOF
}

@test "a family's file may name a parameter, and store it with a further dimension" {
  install_copy
  sed -i 's/{ ours = "norm"; .*/{ ours = "norm.weight"; theirs = "model.gain"; unsqueezed = 1; minus_one = true; },/' \
    bin/source/models/hf/common/llama-like.cfg
  train run 1 llama/run.cfg train.steps=1
  bin/apt-train export run --to model
  header model/model.safetensors '.["model.gain"].shape[1:] == [1] and .["model.norm.weight"] == null'
  PATH=$PWD/bin:$PATH scores_as_run model run
}

@test "a rope's key that the family ignores gets no note, and stays in the export" {
  install_copy
  echo 'ignored = { own = ["rope_scaling.sections"]; };' >>bin/source/models/hf/mistral.cfg
  copy mistral '.rope_parameters += {sections: [1, 2], other: 3}'
  PATH=$PWD/bin:$PATH run -0 score model
  [[ $output == *"ignores: rope_scaling.other"$'\n'* ]]
  bin/apt-train export model --to out
  jq -e '.rope_parameters.sections == [1, 2] and .rope_scaling == null' out/config.json
}

@test "a tensor of a family's fused list may be interleaved" {
  install_copy
  local family=bin/source/models/hf/gpt_neox.cfg
  sed -i 's/attention.query_key_value"/attention.absent"/' $family
  echo 'fused = ({ ours = ["block.*.attn.q", "block.*.attn.k", "block.*.attn.v"]; interleaved = "heads";
    theirs = "gpt_neox.layers.*.attention.query_key_value"; });' >>$family
  local expected
  expected=$(score "$HF/gpt_neox")
  PATH=$PWD/bin:$PATH prints "$expected" score "$HF/gpt_neox"
}

@test "a family may neither transpose nor interleave the experts' matrices" {
  install_copy
  while IFS=$'\t' read -r edit message; do
    sed "$edit" "$SOURCE/models/hf/common/moe.cfg" >bin/source/models/hf/common/moe.cfg
    run -2 bin/apt-train eval "$HF/qwen3_moe" -c "$HF/run.cfg"
    said qwen3_moe.cfg "$message"
  done <<'EOF'
s/down_proj.weight";/& transposed = true;/	experts.down cannot be transposed
s/gate_up_proj";/& interleaved = "experts";/	gate_up_proj cannot be interleaved
EOF
}

@test "a mistake in a family's file is refused by its cause" {
  install_copy
  while IFS=$'\t' read -r family edit first; do
    cp "$SOURCE/models/hf/$family.cfg" bin/source/models/hf
    sed -i "$edit" "bin/source/models/hf/$family.cfg"
    run -2 bin/apt-train eval "$HF/$family" -c "$HF/run.cfg"
    said "$family.cfg" "$first"
  done <<'EOF'
gpt_neox	s/interleaved = "heads"/interleaved = 5/	does not divide the rows
gpt_neox	s/interleaved = "heads"/interleaved = 0/	at least 1
gpt_neox	s/interleaved = "heads";/& transposed = true;/	a transposed tensor cannot
gpt_neox	s/interleaved = "heads"/unsqueezed = 0/	unsqueezed must be from 1
gpt_neox	s/interleaved = "heads"/unsqueezed = 3/	cannot be unsqueezed at 3
gpt_neox	s/"block.\*.attn.v"/"block.*.attn.w"/	no such parameter
gpt_neox	s/ours = "norm"/ours = ["norm.weight", "head"]/	a parameter and the layer head
gpt_neox	s/names = { embed_out = "lm_head"; }/names = "lm_head"/	names must be a group
smollm3	s/var = "roped"; //	per_layer needs one var
smollm3	s/null = 0; //	enabled_by needs null
smollm3	s/needs = "sliding_window"/needs = "window"/	no setting with a var
EOF
}
