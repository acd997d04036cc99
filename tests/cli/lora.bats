#!/usr/bin/env bats
# LoRA: PEFT folders, checkpoints that leave their base out, exports, and model.fresh.
load helpers

HF=$CASES/hf PEFT=$CASES/peft

score() { apt-train eval "$@" -c "$HF/run.cfg" --json --quiet | jq .valid_loss; }

# scores_as RUN PATH [OPTION]...: to rounding, the loss that the run ended with.
scores_as() {
  local loss
  loss=$(score "${@:2}")
  holds "$1" "(.[-1].valid_loss - $loss | fabs) < 1e-5"
}

# lora FOLDER RANKS BASE [KEY=VALUE | --option]...: three steps, of a new adapter.
lora() { train "$1" "$2" hf/run.cfg model.load="$3" lora.rank=3 optimizer.lr=0.2 "${@:4}"; }

tensors_of() { header_of "$1" | jq -r 'keys[] | select(. != "__metadata__")'; }

# add_zeros ADAPTER NAME ROWS COLUMNS: one more tensor in that folder.
add_zeros() {
  local file=$1/adapter_model.safetensors bytes=$(($3 * $4 * 4))
  tail -c +$((9 + $(header_of "$file" | wc -c))) "$file" >data
  write_tensors "$file" "$(header_of "$file" | jq -c --argjson at "$(wc -c <data)" \
    ".[\"base_model.model.$2\"] = {dtype: \"F32\", shape: [$3, $4], data_offsets: [\$at, \$at + $bytes]}")" ""
  cat data <(head -c "$bytes" /dev/zero) >>"$file"
}

@test "PEFT's adapters train as in PEFT, and the run and both its exports score alike" {
  while read -r family ranks layout; do
    # shellcheck disable=SC2086
    train "$family" "$ranks" peft/run.cfg model.load="$HF/$family" lora.load="$PEFT/$family" $layout
    agree "$family/metrics.jsonl" "$PEFT/$family/expected.jsonl" 1e-5 2e-5
    apt-train export "$family" --to "$family-peft" --format peft
    apt-train export "$family" --to "$family-hf" --dtype f32
    for path in "$family" "$family-peft" "$family-hf"; do scores_as "$family" "$path"; done
  done <<'END'
gpt2 3 parallel.mp=3 parallel.recompute=block.* parallel.sequence=true
llama 4 parallel.dp=2 parallel.pp=2 parallel.zero=3 train.micro_batches=2
qwen2 1
gpt_neox 2 parallel.mp=2
gemma3 1
END
  diff <(tensors_of gpt2-peft/adapter_model.safetensors) <(tensors_of "$PEFT/gpt2/adapter_model.safetensors")
  jq -e '.r == 3 and .lora_alpha == 5 and .use_rslora and .fan_in_fan_out and .bias == "lora_only"
    and (.target_modules | sort) == ["c_attn", "c_fc", "c_proj"]' gpt2-peft/adapter_config.json
  jq -e '.modules_to_save == ["model.layers.0.post_attention_layernorm",
    "model.layers.1.post_attention_layernorm"]' llama-peft/adapter_config.json
}

@test "a PEFT folder finds its base, writes what its merge writes, and exports as it came" {
  holds_start() { holds run "(.[0].start_valid_loss - $(score "$@") | fabs) < 1e-5"; }
  train run 1 hf/run.cfg model.load="$PEFT/gpt2"
  agree run/metrics.jsonl "$PEFT/gpt2/expected.jsonl" 1e-5 2e-5
  holds_start "$PEFT/gpt2"
  cp -r "$PEFT/gpt2" adapter
  run -2 score adapter
  said 'its base, "../hf/gpt2", is no folder here' "--base PATH"
  holds_start adapter --base "$HF/gpt2"
  apt-train export "$PEFT/gpt2" --to merged
  greedy() { apt-train sample "$1" --tokenizer bytes --temperature 0 --prompt the --tokens 20; }
  prints "$(greedy merged)" greedy "$PEFT/gpt2"
  [ "$(greedy merged)" != "$(greedy "$HF/gpt2")" ]
  apt-train export "$PEFT/gpt2" --to again --format peft
  holds_start again
}

@test "a checkpoint holds only what trains, follows a moved base, and refuses a changed one" {
  cp -r "$HF/qwen2" base
  lora whole 1 base lora.dropout=0.2 lora.train=norm optimizer.momentum=0.5
  holds whole "(.[0].start_valid_loss - $(score base) | fabs) < 1e-6"
  tensors_of whole/step-00000003/rank-00000.safetensors | grep -v 'lora_[AB].weight$' >others
  prints $'momentum/norm.weight\nnorm.weight' cat others

  go_on() { lora run "$@" lora.dropout=0.2 lora.train=norm optimizer.momentum=0.5; }
  go_on 2 base parallel.mp=2 --stop-at=1
  mv base moved
  run -2 go_on 1 base
  said "its base is missing from" "--base PATH"
  run -2 apt-train export run --to lost
  said "its base is missing from"
  run -0 apt-train inspect run
  said "an adapter of rank 3 on 14 layers" "/base"
  go_on 1 base --base=moved --stop-at=2
  mv moved again
  go_on 1 again
  same_to_rounding run whole
  scores_as run run
  scores_as whole whole --base again

  printf '\x01' | dd of=again/model.safetensors bs=1 seek=20000 conv=notrunc status=none
  run -2 score run
  said "has other weights than the base that this adapter was trained on"
  run -2 go_on 1 again train.steps=4 --amend
  said "has other weights than the base"
}

@test "a run's folder may not be its base's, where its own checkpoints would hide that" {
  cp -r "$HF/qwen2" base
  run -2 lora base 1 base
  said "holds the adapter's base" "-o"
  train whole 1 hf/run.cfg
  run -2 lora whole 2 whole --fresh
  said "holds the adapter's base"
  [ -d whole/step-00000003 ]
  lora base/run 1 base
}

@test "an adapter that lies beside a whole model gets a warning, unless it is loaded" {
  cp -r "$HF/gpt2" both
  cp "$PEFT"/gpt2/adapter_* both
  run -0 apt-train eval both -c "$HF/run.cfg"
  said "warning:" "the adapter beside it is left out" "lora.load"
  run -0 train run 1 hf/run.cfg model.load=both lora.load=both
  [[ $output != *"left out"* ]]
  agree run/metrics.jsonl "$PEFT/gpt2/expected.jsonl" 1e-5 2e-5
}

@test "one changed byte of a large base is noticed, on any number of ranks" {
  train first 1 hf/run.cfg model.load= model.use=llama model.vars.{vocab=70000,width=32,depth=1,heads=2,kv_heads=2,ffn=8} train.steps=1 data.valid=
  apt-train export first --to base
  lora run 3 base data.valid= --stop-at=1
  lora run 2 base data.valid= --stop-at=2
  mv base sound
  # In a table's first block of rows, and in its last, which is short.
  for offset in 1500000 8900000; do
    rm -rf base && cp -r sound base
    printf '\x01' | dd of=base/model.safetensors bs=1 seek="$offset" conv=notrunc status=none
    run -2 lora run 2 base data.valid=
    said "has other weights than the base"
  done
}

@test "an adapter's shape cannot be amended, and a branch or a new run goes on from it" {
  lora run 1 "$HF/qwen2" lora.train=norm --stop-at=2
  for change in lora.rank=4 'lora.layers="block.0"' 'lora.train=[]'; do
    run -2 lora run 1 "$HF/qwen2" lora.train=norm "$change" --amend
    said "parameters cannot change" "${change%=*}"
  done
  run -2 train run 1 hf/run.cfg model.load="$HF/qwen2" optimizer.lr=0.2 --amend
  said "parameters cannot change" "lora.rank (3 to 0)"
  lora branch 1 "$HF/qwen2" lora.train=norm --from=run
  lora run 1 "$HF/qwen2" lora.train=norm
  agree <(tail -n 1 branch/metrics.jsonl) <(tail -n 1 run/metrics.jsonl) 0 0

  run -2 lora next 1 run
  said "has an adapter already"
  train next 1 hf/run.cfg model.load=run --stop-at=1
  train next 1 hf/run.cfg model.load=run
  holds next "(.[0].start_valid_loss - $(score run) | fabs) < 1e-6"
  scores_as next next
}

@test "a base from the seed is drawn again to resume and to merge, whatever train.seed becomes" {
  seeded() { train "$1" "$2" mlp/run.cfg 'model.load=""' lora.rank=2 train.steps=4 data.shuffle=false "${@:3}"; }
  seeded whole 1
  seeded run 2 parallel.mp=2 --stop-at=2
  seeded run 1 train.seed=5 --amend
  same_to_rounding run whole
  apt-train export run --to merged --format safetensors
  holds run "(.[-1].valid_loss - $(apt-train eval merged/model.safetensors -c "$CASES/mlp/run.cfg" --json | jq .valid_loss) | fabs) < 1e-5"
  run -2 apt-train export run --to adapter --format peft
  said "drawn from the seed" "--format hf"
}

@test "part of a stacked tensor, a tied table and a larger vocabulary go through a PEFT folder" {
  settings=('lora.layers="block.*.attn.v"' model.vars.vocab=260)
  run -2 lora run 1 "$HF/gpt2" "${settings[@]}"
  said "grows from 257 to 260" "embed.weight must train in full"
  lora run 1 "$HF/gpt2" "${settings[@]}" lora.train=embed
  apt-train export run --to adapter --format peft
  jq -e '.ensure_weight_tying and .modules_to_save == ["transformer.wte", "lm_head"]' adapter/adapter_config.json
  scores_as run adapter
  train more 1 peft/run.cfg lora.load=adapter --stop-at=1
  rm -r adapter
  train more 1 peft/run.cfg lora.load=adapter
  scores_as more more

  lora head 1 "$HF/gpt2" lora.layers=head
  run -2 apt-train export head --to merged
  said "the adapter of head cannot be merged" "--format peft"
  apt-train export head --to on-head --format peft
  scores_as head on-head
}

@test "PEFT's spare copies of resized tables are passed over, and a table that it lost is named" {
  lora run 1 "$HF/llama" model.vars.vocab=260 'lora.train=["embed", "head"]'
  apt-train export run --to adapter --format peft
  for name in {lm_head,model.embed_tokens}.{modules_to_save,original_module}.weight; do
    add_zeros adapter "$name" 260 24
  done
  scores_as run adapter

  lora plain 1 "$HF/llama"
  apt-train export plain --to half-grown --format peft
  add_zeros half-grown lm_head.weight 260 24
  run -2 score half-grown
  said "makes the vocabulary 260" "has no model.embed_tokens.weight"
}

@test "new tokens and fresh parameters that an adapter leaves frozen are pointed out" {
  run -2 lora run 1 "$HF/llama" model.vars.vocab=260 lora.train=embed lora.layers=head
  said "head.weight must train in full"

  planned() { apt-train plan -c "$HF/run.cfg" -n 1 -s model.load="$HF/llama" -s lora.rank=2 "$@"; }
  run -0 planned -s model.fresh=head
  said "model.fresh draws head.weight" "add it to lora.train"
  spare_rows=(-s model.vars.vocab=300 -s data.tokenizer="$CASES/tokenizer" -s 'data.add_tokens=["<new>"]')
  run -0 planned "${spare_rows[@]}" -s lora.train=embed
  said "data.add_tokens" "head.weight" "add it to lora.train"
  run -0 planned "${spare_rows[@]}" -s model.fresh=head -s 'lora.train=["embed", "head"]'
  [[ $output != *lora.train* ]]
}

@test "PEFT's name for a table gets ours" {
  run -2 lora run 1 "$HF/llama" lora.train=lm_head
  said '"lm_head" matches no parameter; did you mean head?'
  run -2 lora run 1 "$HF/qwen2" lora.train=lm_head
  said "did you mean embed?"
}

@test "a loaded adapter, which takes no lora.train, has another way to a larger vocabulary" {
  run -2 train run 1 peft/run.cfg model.vars.vocab=260
  said "embed.weight must train in full" "merge the adapter"
}

@test "a PEFT folder's template is not passed over in silence, if it comes without a tokenizer" {
  cp -r "$PEFT/gpt2" adapter
  echo "{{ messages }}" >adapter/chat_template.jinja
  run -0 apt-train export adapter --base "$HF/gpt2" --to merged
  said "warning:" "chat_template.jinja is left out"
}

@test "a PEFT folder is not scored against the reference of the DPO run that is its base" {
  train base 1 chat/dpo.cfg train.steps=2
  train run 1 chat/dpo.cfg train.steps=2 model.load=base lora.rank=2
  apt-train export run --to adapter --format peft
  loss=$(apt-train eval adapter -c "$CASES/chat/dpo.cfg" -s model.load=base --json | jq .valid_loss)
  holds run "(.[-1].valid_loss - $loss | fabs) < 1e-5"
}

@test "an adapter for another model, and an option that would be ignored, are refused by name" {
  while IFS='|' read -r family base filter message; do
    rm -rf adapter && cp -r "$PEFT/$family" adapter
    jq "$filter" "$PEFT/$family/adapter_config.json" >adapter/adapter_config.json
    run -2 apt-train plan -c "$PEFT/run.cfg" -n 1 -s model.load="$HF/$base" -s lora.load=adapter
    said "$message"
  done <<'END'
gpt2|llama|.|for another model
qwen2|qwen3|.|q_proj.lora_B.weight is [24, 3], and would have to be [36, 3]
qwen2|qwen2|.layers_to_transform = null|covers model.layers.0.self_attn.q_proj, for which it has no lora_A
qwen2|qwen2|.target_modules = ["q_proj"]|no use for base_model.model.model.layers.1.self_attn.v_proj
gpt2|gpt2|.r = 4|would have to be [4, 12]
gpt2|gpt2|.use_dora = true|use_dora is true, and that option is not supported
gpt2|gpt2|.rank_pattern = {c_fc: 2}|rank_pattern covers transformer.h.0.mlp.c_fc
gpt2|gpt2|.from_next_year = 1|from_next_year is 1
gpt2|gpt2|.init_lora_weights = "pissa"|init_lora_weights is "pissa"
gpt2|gpt2|.peft_type = "IA3"|peft_type is "IA3"
gpt2|gpt2|.task_type = "SEQ_CLS"|task_type is "SEQ_CLS"
gpt2|gpt2|.target_modules = "("|no regular expression
END
  run -2 apt-train export "$HF/gpt2" --to adapter2 --format peft
  said "have no adapter"
  run -2 score "$HF/gpt2" --base "$HF/gpt2"
  said "--base has no effect"
}

@test "plan takes an adapter on a base that has only its config.json" {
  mkdir base && cp "$HF/gpt2/config.json" base
  prints "$(apt-train plan -c "$PEFT/run.cfg" -n 2 --show placements)" \
    apt-train plan -c "$PEFT/run.cfg" -n 2 --show placements -s model.load=base
  head -c 40000 "$BUILD/examples/corpus.txt" >text.txt
  apt-train plan -c "$SOURCE/configs/smollm2-lora.cfg" -n 2 -s model.load="$HF/llama" \
    -s data.train=text.txt -s data.tokenizer=bytes --show placements | grep lora_B
}

@test "model.fresh draws what the weights lack or have in another shape, under any layout" {
  fresh() { train "$1" "$2" hf/run.cfg model.load="$HF/llama" model.vars.ffn=10 "${@:3}"; }
  run -2 fresh run 1
  said "block.0.mlp.up.weight is [20, 24] here"
  fresh one 1 'model.fresh="block.*.mlp"' train.freeze=block.0.attn
  fresh run 2 'model.fresh="block.*.mlp"' train.freeze=block.0.attn parallel.mp=2 --stop-at=1
  fresh run 1 'model.fresh="block.*.mlp"' train.freeze=block.0.attn
  same_to_rounding run one
  train seeded 1 hf/run.cfg model.load="$HF/llama" model.vars.ffn=10 'model.fresh="*"'
  differ seeded/metrics.jsonl one/metrics.jsonl
  fresh adapted 1 'model.fresh="block.*.mlp"' lora.rank=2
  holds adapted "(.[0].loss - $(jq -s '.[0].loss' one/metrics.jsonl) | fabs) < 1e-6"
  scores_as adapted adapted
}
