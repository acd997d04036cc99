#!/usr/bin/env bats
# Language models within vision wrappers: the text part trains, and the rest reaches the export.
# shellcheck disable=SC2154 # Bats sets stderr
load helpers
load hf

names_of() { header_of "$1/model.safetensors" | jq -r 'keys[] | select(. != "__metadata__")'; }

# keeps_vision BASE EXPORT: it has the base's tensors, and those outside the text have its bytes.
keeps_vision() {
  local name others
  diff <(names_of "$1") <(names_of "$2")
  others=$(names_of "$1" | grep -E 'projector|patch_|layers.0.*q_proj' | grep -v language_model)
  for name in $others; do prints "$(tensor_bytes "$1" "$name")" tensor_bytes "$2" "$name" || return; done
}

# rename FILE JQ_FILTER: applies the filter to each tensor's name.
rename() {
  tail -c +$((9 + $(header_of "$1" | wc -c))) "$1" >data
  write_tensors "$1" "$(header_of "$1" | jq -c "with_entries(.key |= ($2))")" ""
  cat data >>"$1"
}

@test "a wrapper's text trains as in transformers, and its export is the wrapper again" {
  for family in gemma3 mistral3; do
    train "$family" 2 hf/run.cfg model.load="$HF/$family" parallel.pp=2
    agree "$family/metrics.jsonl" "$HF/$family/expected.jsonl" 1e-5 2e-5
    apt-train export "$family" --to "$family.wide" --dtype f32
    scores_as_run "$family.wide" "$family"
    run -0 apt-train export "$family" --to "$family.out"
    said exported ForConditionalGeneration
    keeps_vision "$HF/$family" "$family.out"
    jq -e --slurpfile base "$HF/$family/config.json" '$base[0] as $base | .model_type == $base.model_type
      and .vision_config == $base.vision_config and .image_token_index == $base.image_token_index
      and .tie_word_embeddings == .text_config.tie_word_embeddings' "$family.out/config.json"
  done
  jq -e '.tie_word_embeddings == false' mistral3.out/config.json
}

@test "the vision tower and the processor's files outlive the folder, a resume and a second run" {
  copy mistral3 '.vision_config.dtype = "bfloat16"'
  echo '{"size": 4}' >model/preprocessor_config.json
  train run 2 hf/run.cfg model.load=model parallel.dp=2 checkpoint.every=1 checkpoint.keep=1 --stop-at=1
  train run 1 hf/run.cfg model.load=model checkpoint.every=1 checkpoint.keep=1 --stop-at=2
  rm -r model
  train run 1 hf/run.cfg model.load=model checkpoint.every=1 checkpoint.keep=1
  agree run/metrics.jsonl "$HF/mistral3/expected.jsonl" 1e-5 2e-5
  train next 1 hf/run.cfg model.load=run 'model.fresh=["*"]' 'train.freeze=["embed"]' amp.level=O2
  rm -r run
  apt-train export next --to out
  keeps_vision "$HF/mistral3" out
  jq -e '.size == 4' out/preprocessor_config.json
  apt-train export next --to wide --dtype f32
  jq -e '.vision_config.dtype == "float32"' wide/config.json
  run -0 apt-train export next --to plain --format safetensors
  said warning "only the language model" vision_tower
  [ ! -e plain/preprocessor_config.json ]
}

@test "an adapter on a wrapper leaves the vision tower to its base" {
  train run 1 hf/run.cfg model.load="$HF/gemma3" lora.rank=2 optimizer.lr=0.2
  header run/step-00000003/rank-00000.safetensors 'keys | all(contains("vision") | not)'
  apt-train export run --to adapter --format peft
  jq -e '.target_modules | length == 21 and all(startswith("model.language_model.layers."))' adapter/adapter_config.json
  for path in run adapter; do
    apt-train export $path --to $path.out
    keeps_vision "$HF/gemma3" $path.out
  done
  rename adapter/adapter_model.safetensors 'sub("model.language_model"; "language_model.model")'
  jq '.target_modules |= map(sub("model.language_model"; "language_model.model"))' adapter/adapter_config.json >old.json
  mv old.json adapter/adapter_config.json
  scores_as_run adapter run
  rename adapter/adapter_model.safetensors 'sub("language_model.model"; "model")'
  sed -i 's/language_model\.model/model/' adapter/adapter_config.json
  scores_as_run adapter run
  run -0 score "$CASES/peft/gemma3"
  said warning "outside the language model" vision_tower
}

@test "a wrapper's tensors are read in either spelling, and exported in the same" {
  copy mistral3
  rename model/model.safetensors 'sub("^language_model.lm_head"; "lm_head") | sub("^language_model.model"; "model.language_model")
    | sub("^(?<rest>vision|multi)"; "model.\(.rest)")'
  header model/model.safetensors '.["model.language_model.norm.weight"] and .["lm_head.weight"]'
  prints "$(score "$HF/mistral3")" score model
  apt-train export model --to out
  keeps_vision model out
}

@test "a vision tower keeps the names of transformers 4, also under a grown vocabulary and an adapter" {
  copy gemma3
  rename model/model.safetensors 'sub("^vision_tower"; "vision_tower.vision_model")'
  train run 2 hf/run.cfg model.load=model parallel.mp=2 model.vars.vocab=263 lora.rank=2 'lora.train=["embed"]'
  apt-train export run --to out
  keeps_vision model out
  jq -e '.text_config.vocab_size == 263' out/config.json
}

@test "a wrapper's text_config may be sparse, and gives the end token" {
  copy gemma3 '.text_config |= (del(.model_type, .tie_word_embeddings, .hidden_activation) | .eos_token_id = 105) | del(.tie_word_embeddings)'
  rm model/generation_config.json
  prints "$(score "$HF/gemma3")" score model
  prints thequickbrownfoxjumps greedy model --prompt thequickbrownfoxjumps --tokens 3
}

@test "a model that its wrapper cannot compute exports alone, with a warning" {
  train run 1 hf/run.cfg model.load="$HF/gemma3" model.vars.logit_softcap=5
  run -0 apt-train export run --to out --dtype f32
  said warning "only the language model"
  jq -e '.model_type == "gemma3_text" and .final_logit_softcapping == 5' out/config.json
  scores_as_run out run
}

@test "a wrapper that we would not follow is refused by name" {
  while IFS=$'\t' read -r family filter first second; do
    copy "$family" "$filter"
    run -2 apt-train eval model -c "$HF/run.cfg"
    said "model" "$first" "$second"
  done <<'EOF'
gemma3	del(.text_config)	gemma3 needs text_config	an object
gemma3	.text_config.model_type = "gemma3"	text_config	a wrapper too
gemma3	.text_config.final_logit_softcapping = 30	final_logit_softcapping	uncapped
gemma3	.quantization_config = {bits: 4}	quantization_config	not supported
gemma3	.architectures = ["Gemma3ForSequenceClassification"]	Classification	Gemma3ForConditionalGeneration
gemma3	.tie_word_embeddings = false	no tensor language_model.lm_head.weight	needs
mistral3	.text_config.model_type = "mamba"	"mamba" has no mapping	mistral
mistral3	.text_config.num_hidden_layers = 2	no use for language_model.model.layers.2	lost
mistral	.text_config = {hidden_size: 8}	text_config	no wrapper
EOF
}
