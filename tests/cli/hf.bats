# Hugging Face folders: loading, exporting and sampling.
# shellcheck disable=SC2154 # Bats sets stderr
load helpers
load hf

@test "each family trains as in transformers, and its export scores as the run did" {
  while read -r family ranks layout; do
    # shellcheck disable=SC2086
    trains_and_exports "$family" "$ranks" $layout
  done <<'EOF'
gpt2 4 parallel.mp=2 parallel.dp=2 parallel.zero=3
llama 3 parallel.mp=3
qwen2 2 parallel.pp=2
qwen3 2 parallel.mp=2
EOF
  jq -e '.rope_theta == 50 and .rope_scaling.factor == 8 and .max_position_embeddings == 131072
    and .rope_parameters == .rope_scaling + {rope_theta}' llama.out/config.json
  header qwen3.out/model.safetensors '.["lm_head.weight"] == null and .__metadata__.format == "pt"'
}

@test "each family's greedy text is that of transformers" {
  for family in gpt2 llama qwen2 qwen3; do
    run -0 greedy "$HF/$family" --prompt "$(jq -r .prompt "$HF/$family/expected.json")" --tokens 24
    [ "$output" = "$(jq -r .greedy "$HF/$family/expected.json")" ]
  done
}

@test "sample stops before an end token, and needs a tokenizer" {
  copy llama
  echo '{"eos_token_id": [3, 110]}' >model/generation_config.json
  run -0 greedy model --prompt thequickbrownfoxjumps --tokens 24
  [ "$output" = "$(jq -r '.greedy | .[:21] + (.[21:] | split("n")[0])' model/expected.json)" ]
  run -2 apt-train sample model --prompt a
  said "without a tokenizer" "--tokenizer"
  run -2 greedy model --prompt a --chat
  said "template"
  run -2 greedy "$CASES/gpt2/weights.safetensors" --prompt a
  said "has no model"
}

@test "a config.json that we would not follow is refused by name" {
  while IFS=$'\t' read -r family filter first second; do
    copy "$family" "$filter"
    run -2 apt-train eval model -c "$HF/run.cfg"
    said "model" "$first" "$second"
  done <<'EOF'
llama	.model_type = "mamba"	"mamba" has no mapping	qwen3
llama	del(.model_type)	model_type is missing	gpt2
llama	.architectures = ["LlamaForSequenceClassification"]	Classification	LlamaForCausalLM
llama	.hidden_act = "gelu"	hidden_act	"silu"
llama	.quantization_config = {bits: 4}	quantization_config	not supported
llama	.rope_scaling.rope_type = "axial"	config.json	axial
llama	.rope_parameters = {full_attention: {rope_theta: 7}}	full_attention	one rope
llama	.original_max_position_embeddings = 99	original_max_position_embeddings	two values
llama	.auto_map = {AutoModelForCausalLM: "own.Llama"}	auto_map	own code
llama	.is_causal = false	is_causal	true
llama	.per_layer_config = {"1": {rms_norm_eps: 1}}	per_layer_config	alike
llama	.transformers_weights = "other.safetensors"	transformers_weights	not supported
gpt2	.num_attention_heads = 5	config.json	make no model
llama	.rope_parameters = {rope_theta: 7}	rope_theta	two values
llama	.hidden_size = "24"	hidden_size	number
llama	.num_attention_heads = 5	config.json	make no model
llama	.intermediate_size = 21	mlp.up_proj.weight is [20, 24]	[21, 24]
llama	.num_hidden_layers = 3	no tensor model.layers.2.	needs
llama	.mlp_bias = false	no use for model.layers.0.mlp	bias
llama	.tie_word_embeddings = true	two different tensors	tie_word_embeddings
qwen2	.layer_types[1] = "sliding_attention"	layer_types[1] is "sliding_attention"	no sliding_window
qwen2	.tie_word_embeddings = false	no tensor lm_head.weight	needs
gpt2	.activation_function = "relu"	activation_function	gelu_new
gpt2	.scale_attn_by_inverse_layer_idx = true	inverse_layer_idx	false
EOF
  copy llama
  rm model/model-00002-*
  run -2 apt-train eval model -c "$HF/run.cfg"
  said "model-00002-of-00003.safetensors"
  rm model/*.index.json
  run -2 apt-train eval model -c "$HF/run.cfg"
  said "no model.safetensors"
  apt-train plan -c "$HF/run.cfg" -s model.load=model -n 1 --json | jq -e '.parameters > 20000'
}

@test "keys that transformers never reads change nothing, and get one note at most" {
  while IFS=$'\t' read -r family filter noted; do
    copy "$family" "$filter"
    run -0 --separate-stderr apt-train eval model -c "$HF/run.cfg" --json --quiet
    jq -e ".valid_loss == $(score "$HF/$family")" <<<"$output"
    [ "${stderr##*ignores: }" = "$noted" ]
  done <<'EOF'
llama	. + {max_sequence_length: 9, my: {own: [1]}} | .rope_scaling.finetuned = true	rope_scaling.finetuned, max_sequence_length, my
llama	.architectures = ["FSDPLlamaForCausalLM"] | .hidden_act = "swish" | .auto_map = {}
llama	.architectures = ["LLaMAForCausalLM"]
qwen3	.architectures = ["Qwen3Model"]	architectures (Qwen3Model)
qwen2	. + {use_sliding_window: true, sliding_window: 4, max_window_layers: 2, mlp_bias: true}	mlp_bias
gpt2	.num_attention_heads = .n_head | .n_head = 1
EOF
}

@test "Python's NaN and Infinity pass in keys that we do not read" {
  copy qwen2
  sed -i '1a "best_loss": Infinity, "score": NaN, "seed": 99999999999999999999,' model/config.json
  echo '{"eos_token_id": 7, "max_time": Infinity, "epsilon_cutoff": NaN}' >model/generation_config.json
  prints "$(score "$HF/qwen2")" score model
  apt-train export model --to out
  grep '"eos_token_id": 7,' out/generation_config.json
  for key in rms_norm_eps rope_theta; do
    copy qwen2
    sed -i "s/\"$key\": [0-9.]*/\"$key\": NaN/" model/config.json
    run -2 apt-train eval model -c "$HF/run.cfg"
    said "config.json: $key is nan" finite
  done
}

@test "a config.json may have a byte-order mark" {
  for encoding in UTF-8 UTF-16LE; do
    copy qwen2
    { printf '\xef\xbb\xbf' && cat "$HF/qwen2/config.json"; } | iconv -f UTF-8 -t $encoding >model/config.json
    prints "$(score "$HF/qwen2")" score model
  done
}

@test "a GPT-2 export has the n_ctx that llama.cpp reads" {
  copy gpt2 '.max_position_embeddings = .n_positions | del(.n_positions) | .n_ctx = 7'
  apt-train export model --to out
  jq -e '.n_ctx == 48 and .n_positions == 48 and .max_position_embeddings == null' out/config.json
}

@test "a dynamic rope is a plain one within the context, and refused beyond" {
  copy qwen2 '.rope_parameters += {rope_type: "dynamic", factor: 4} | .max_position_embeddings = 16'
  train run 2 hf/run.cfg model.load=model parallel.mp=2
  agree run/metrics.jsonl "$HF/qwen2/expected.jsonl" 1e-5 2e-5
  apt-train export run --to out
  jq -e '.rope_scaling == {rope_type: "dynamic", factor: 4} and .max_position_embeddings == 16
    and .rope_parameters == .rope_scaling + {rope_theta}' out/config.json
  for command in "train -s model.load=out" "eval run"; do
    # shellcheck disable=SC2086
    run -2 apt-train $command -c "$HF/run.cfg" -s data.seq_len=17
    said "dynamic RoPE" "max_position_embeddings, 16" "data.seq_len"
  done
  run -0 apt-train plan -n 1 -c "$HF/run.cfg" -s model.load=out -s data.seq_len=17
  said warning "dynamic RoPE"
  echo 'data = { valid = "rows.jsonl"; tokenizer = "bytes"; seq_len = 99; }; train = { batch = 1; };' >rows.cfg
  echo '{"prompt": "0123456789", "completion": "abcdef"}' >rows.jsonl
  prints "$(apt-train eval "$HF/qwen2" -c rows.cfg)" apt-train eval model -c rows.cfg
  echo '{"prompt": "0123456789", "completion": "abcdefg"}' >>rows.jsonl
  run -2 apt-train eval model -c rows.cfg
  said "dynamic RoPE" rows.jsonl
  prints "$(greedy "$HF/qwen2" --prompt abcd --tokens 13)" greedy model --prompt abcd --tokens 13
  run -2 greedy run --prompt abcd --tokens 14
  said "dynamic RoPE" "--tokens"
}

@test "a context that config.json leaves to the default survives an export" {
  copy qwen2 'del(.max_position_embeddings)'
  train run 1 hf/run.cfg model.load=model train.steps=1
  apt-train export run --to out
  jq -e '.max_position_embeddings == 32768' out/config.json
}

@test "model.vars override config.json, also under model.use" {
  copy gpt2 '.resid_pdrop = 0.5 | .attn_pdrop = 0.5 | .embd_pdrop = 0.5'
  train dropping 1 hf/run.cfg model.load=model train.steps=1
  train plain 1 hf/run.cfg model.load=model model.use=gpt2 model.vars.dropout=0
  agree plain/metrics.jsonl "$HF/gpt2/expected.jsonl" 1e-5 2e-5
  holds dropping "(.[0].loss - $(jq -s '.[0].loss' plain/metrics.jsonl) | fabs) > 1e-3"
  sed 's/op = "gelu".*/op = "relu"; },/' "$SOURCE/models/gpt2.cfg" >other.cfg
  run -0 apt-train eval -c "$HF/run.cfg" -s model.use=other.cfg
  said "warning" "differs at block.0.mlp.relu"
}

@test "a fine-tuning run outlives its folder, and its checkpoints bring the model along" {
  copy qwen3
  train run 1 hf/run.cfg model.load=model --stop-at=1
  copy qwen3 '.rms_norm_eps = 0.1'
  run -2 train run 1 hf/run.cfg model.load=model
  said "model.vars.eps (0.05 to 0.1)"
  copy qwen3 '.rope_parameters += {rope_type: "linear", factor: 2}'
  run -2 train run 1 hf/run.cfg model.load=model
  said "model.vars.scaling"
  rm -r model
  train run 1 hf/run.cfg model.load=model
  agree run/metrics.jsonl "$HF/qwen3/expected.jsonl" 1e-5 2e-5
  train next 1 hf/run.cfg model.load=run train.steps=1
  run -0 apt-train export next --to out
  said "rounding to bf16" "--dtype f32"
  jq -e '.dtype == "bfloat16" and .model_type == "qwen3" and .eos_token_id == 0' out/config.json
  header out/model.safetensors '.["model.norm.weight"].dtype == "BF16"'
  run -2 train none 1 hf/run.cfg model.load="$CASES/gpt2/weights.safetensors"
  said "there is no model" "model.use"
}

@test "fine-tuning by epochs keeps the best checkpoint, which export points to" {
  train run 1 hf/run.cfg data.train="$CASES/llama/valid.bin" data.valid="$CASES/gpt2/valid.bin" \
    train.epochs=12 train.batch=7 optimizer.type=adamw optimizer.lr=0.05 eval.every=1 \
    checkpoint.keep=1 checkpoint.best=true
  holds run 'length == 12 and all(.valid_loss) and min_by(.valid_loss).step < 12'
  best=$(jq -s 'min_by(.valid_loss).step' run/metrics.jsonl)
  run -0 apt-train export run --to last
  said "step $best had the lowest"
  apt-train export "$(printf 'run/step-%08d' "$best")" --to best
  run -1 cmp -s best/model.safetensors last/model.safetensors
}

@test "models from scratch export as the family that computes them" {
  printf 'abcdefghijk%.0s' {1..9} >text.txt
  cat >run.cfg <<'EOF'
model = { use = "llama"; vars = { vocab = "data_vocab"; width = 8; depth = 1; heads = 2; ffn = 8; }; };
data = { train = "text.txt"; valid = "text.txt"; tokenizer = "chars"; seq_len = 8; };
train = { steps = 3; batch = 2; }; optimizer = { lr = 0.1; };
EOF
  train split 2 run.cfg parallel.mp=2
  apt-train export split --to split.out
  header split.out/model.safetensors '.["lm_head.weight"].shape == [11, 8]'
  text=$(apt-train sample split --prompt ab)
  prints "$text" apt-train sample split.out --prompt ab
  while read -r type settings; do
    rm -rf run out
    # shellcheck disable=SC2086
    train run 1 run.cfg $settings
    apt-train export run --to out
    jq -e --arg type "$type" '.model_type == $type and .eos_token_id == null' out/config.json
    sed 1d run.cfg >data.cfg
    loss=$(apt-train eval out -c data.cfg --json | jq .valid_loss)
    holds run "(.[-1].valid_loss - $loss | fabs) < 1e-5"
  done <<'EOF'
llama model.vars.scaling={type="linear";factor="heads";}
llama model.vars.out_bias=true
qwen2 model.vars.qkv_bias=true model.vars.tied=true
qwen2 model.vars.heads=3 model.vars.head_size=4
qwen3 model.vars.qk_norm=true
gpt2 model.use=gpt2 model.vars.bias=false model.vars.tanh_gelu=false model.vars.tied=false
EOF
}

@test "a model that has learnt two answers gives them, also from its export" {
  cp -r "$CASES/tokenizer" words
  printf '{"messages": [{"role": "user", "content": "%s"}, {"role": "assistant", "content": "%s"}]}\n' \
    tea "thé ☕" sum two >chats.jsonl
  cat >run.cfg <<'EOF'
model = { use = "llama"; vars = { vocab = "data_vocab"; width = 32; depth = 1; heads = 2; ffn = 32; }; };
data = { train = "chats.jsonl"; tokenizer = "words/"; template = "chatml"; seq_len = 48; };
train = { steps = 80; batch = 2; }; optimizer = { lr = 0.01; };
EOF
  train run 1 run.cfg
  rm -rf words
  prints "thé ☕" apt-train sample run --chat --prompt tea --temperature 0
  apt-train export run --to out
  prints two apt-train sample out --chat --prompt sum --temperature 0
  jq -e '.eos_token_id == [274, 276]' out/generation_config.json
  apt-train sample out --prompt "" --tokens 2
  run -2 apt-train export "$HF/llama" --to small --tokenizer out
  said "277 tokens" "257 entries"
}

@test "a tokenizer that we cannot run is passed on to the export" {
  copy llama
  printf 'pieces\0' >model/tokenizer.model
  train run 1 hf/run.cfg model.load=model train.steps=1
  apt-train export run --to out
  cmp model/tokenizer.model out/tokenizer.model
}

@test "any model exports by its parameters' names" {
  train run 1 mlp/run.cfg
  run -2 apt-train export run --to out
  said "no Hugging Face architecture" "--format safetensors"
  [ ! -e out ]
  apt-train export run --to out --format safetensors
  loss=$(apt-train eval out/model.safetensors -c "$CASES/mlp/run.cfg" -s model.use=out/model.cfg --json)
  holds run "(.[-1].valid_loss - $(jq .valid_loss <<<"$loss") | fabs) < 1e-6"
}

@test "export replaces nothing, and leaves nothing after a failure" {
  mkdir -p out/.git
  apt-train export "$HF/gpt2" --to out
  echo mine >out/config.json
  run -2 apt-train export "$HF/gpt2" --to out
  said "out:" "config.json" "empty"
  [ "$(cat out/config.json)" = mine ]
  run -2 apt-train export "$HF/gpt2" --to out/config.json
  said "is a file"
  run -2 apt-train export "$HF/gpt2" --to new --dtype int8
  said "--dtype" "int8"
  write_tensors large.safetensors '{"w":{"dtype":"F32","shape":[1],"data_offsets":[0,4]}}' '\0\0\x80\x47'
  run -1 apt-train export large.safetensors --to new --format safetensors --dtype f16
  said "w holds 65536" "f16"
  [ ! -e new ]
}

@test "a new family needs only a file" {
  install_copy
  sed -n '/^extends = "common/,/^\.Ed/{/^\./!p}' "$SOURCE/man/apt-train-family.5" >bin/source/models/hf/seed_oss.cfg
  train run 1 llama/run.cfg train.steps=1
  apt-train export run --to model
  jq '.model_type = "seed_oss" | .architectures = ["SeedOssForCausalLM"] | .sliding_window = null' model/config.json >config.json
  mv config.json model
  run -2 apt-train eval model -c "$HF/run.cfg"
  said seed_oss "no mapping"
  PATH=$PWD/bin:$PATH scores_as_run model run
  sed -i 's/"sliding_window": null/"sliding_window": 4/' model/config.json
  run -2 bin/apt-train eval model -c "$HF/run.cfg"
  said sliding_window "not supported for seed_oss"
}

@test "a run resumes when its model's text has changed and its graph has not" {
  sed 's/size = "ffn"/size = "4 * width"/' "$SOURCE/models/gpt2.cfg" >model.cfg
  train run 1 gpt2/run.cfg model.use=model.cfg --stop-at=2
  run -2 train run 1 gpt2/run.cfg model.use=gpt2 model.vars.tanh_gelu=false
  said "model.vars.tanh_gelu"
  train run 1 gpt2/run.cfg model.use=gpt2
  agree run/metrics.jsonl "$CASES/gpt2/expected.jsonl" 1e-5 2e-5
}

@test "the run files for GPT-2 and SmolLM2 are sound" {
  apt-train plan -c "$SOURCE/configs/gpt2-124m.cfg" -s data.tokenizer=bytes -n 8 --json |
    jq -e '.parameters == 124439808'
  apt-train export "$HF/llama" --to model --tokenizer bytes
  printf 'The quick brown fox. %.0s' {1..200} >text.txt
  before=$(apt-train eval model -c "$SOURCE/configs/smollm2-finetune.cfg" -s data.train=text.txt --json)
  train run 1 "$SOURCE/configs/smollm2-finetune.cfg" model.load=model data.train=text.txt
  holds run "length == 4 and (.[-1].valid_loss | numbers) < $before.valid_loss"
}
