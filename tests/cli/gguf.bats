#!/usr/bin/env bats
# GGUF files, as far as they can be judged without llama.cpp; tests/peers/gguf_check.py runs them in it.
# shellcheck disable=SC2016,SC2154 # the filters are jq's; Bats sets output
load helpers
load gguf

HF=$CASES/hf CHAT=$CASES/chat/hf

# edited FOLDER FILE FILTER: `edited`, a copy of the folder with that JSON file changed.
edited() {
  rm -rf edited
  cp -r "$1" edited
  jq "$3" "$1/$2" >"edited/$2"
}

# fresh MODEL VARS [KEY=VALUE]...: `run`, a small model of bytes after one step.
fresh() {
  rm -rf run
  echo "model = { use = \"$1\"; vars = { vocab = 600; width = 16; depth = 4; heads = 2; ffn = 32; }; };
    data = { train = \"$CASES/mix/a.txt\"; seq_len = 16; }; train = { steps = 1; batch = 1; };
    optimizer = { lr = 0.01; };" >small.cfg
  echo "extends = \"small.cfg\"; model = { vars = { $2 }; };" >fresh.cfg
  train run 1 fresh.cfg --quiet "${@:3}"
}

# refused WEIGHTS TEXT...: the export fails with the texts, and leaves nothing.
refused() {
  run -2 apt-train export "$1" --to place/refused.gguf ${TOKENIZER:+--tokenizer "$TOKENIZER"}
  said "${@:2}"
  [ -z "$(ls -A place)" ]
}

# pieces FILTER: `pieces`, a changed byte-fallback tokenizer.
pieces() {
  mkdir -p pieces
  jq '{type: "Replace", pattern: {String: " "}, content: "▁"} as $replace | '"$1" \
    "$CASES/pieces/tokenizer.json" >pieces/tokenizer.json
}

@test "a name in .gguf gets llama.cpp's keys and names, the tokenizer and its template" {
  run -0 apt-train export "$CHAT" --to out/chat.gguf
  said "llama.cpp's llama, 21 tensors in bf16"
  [[ $output != *warning* && $(ls -A out) == chat.gguf ]]
  has out/chat.gguf '[.["general.architecture", "general.file_type"]] == ["llama", 32]
    and [.["llama." + ("block_count", "embedding_length", "feed_forward_length", "context_length", "attention.head_count",
      "attention.head_count_kv", "attention.key_length", "rope.dimension_count", "rope.freq_base",
      "attention.layer_norm_rms_epsilon")]] == [2, 64, 128, 128, 4, 2, 16, 16, 10000, 1e-6]
    and (.tensors | .["blk.1.ffn_down.weight", "output.weight", "output_norm.weight"] |= [.shape, .type]
      | [.["blk.1.ffn_down.weight", "output.weight", "output_norm.weight"]]) == [[[128, 64], 30], [[64, 330], 30], [[64], 0]]
    and [.model, .pre, .eos_token_id, .add_bos_token, .token_type[:3]] == ["gpt2", "gpt-2", 0, false, [3, 3, 1]]'
  gguf out/chat.gguf | jq -e --slurpfile t "$CHAT/tokenizer.json" --rawfile template "$CHAT/chat_template.jinja" '
    .["tokenizer.ggml.tokens"] == ($t[0].model.vocab | to_entries | sort_by(.value) | map(.key))
    and .["tokenizer.ggml.merges"] == ($t[0].model.merges | map(join(" "))) and .["tokenizer.chat_template"] == $template'
  apt-train export "$CHAT" --to other --format gguf
  cmp other out/chat.gguf
  apt-train export "$CHAT" --to folder.gguf --format hf
  [ -f folder.gguf/config.json ]
}

@test "GGUF pairs the rows of Llama's q and k, and stacks GPT-2's without transposing them" {
  apt-train export "$HF/llama" --to llama.gguf --dtype f32
  apt-train export "$HF/llama" --to llama --format safetensors --dtype f32
  for tensor in {q,k}.{weight,bias}; do
    stored_rows llama "block.1.attn.$tensor" | awk '{ row[NR - 1] = $0 } END {
      for (head = 0; head < NR; head += 8) for (i = head; i < head + 4; i++) print row[i] "\n" row[i + 4] }' >expected
    gguf_rows llama.gguf "blk.1.attn_$tensor" | diff expected -
  done
  gguf_rows llama.gguf blk.1.attn_v.weight | diff <(stored_rows llama block.1.attn.v.weight) -

  apt-train export "$HF/qwen3" --to qwen3.gguf --dtype f32
  apt-train export "$HF/qwen3" --to qwen3 --format safetensors --dtype f32
  gguf_rows qwen3.gguf blk.0.attn_q.weight | diff <(stored_rows qwen3 block.0.attn.q.weight) -
  has qwen3.gguf '.tensors | has("blk.0.attn_k_norm.weight") and (has("output.weight") | not)'

  apt-train export "$HF/gpt2" --to gpt2.gguf
  apt-train export "$HF/gpt2" --to gpt2 --format safetensors
  for part in q k v; do stored_rows gpt2 block.1.attn.$part.weight; done >expected
  gguf_rows gpt2.gguf blk.1.attn_qkv.weight | diff expected -
}

@test "GGUF has an adapter merged, from any layout, and zeros for biases that the model lacks" {
  train lora 2 hf/run.cfg lora.rank=2 parallel.mp=2
  apt-train export lora --to lora.gguf
  apt-train export lora --to merged
  apt-train export merged --to merged.gguf
  apt-train export "$HF/gpt2" --to base.gguf
  cmp lora.gguf merged.gguf
  run -1 cmp lora.gguf base.gguf

  fresh gpt2 'context = 16; bias = false;'
  apt-train export run --to run.gguf
  prints "48 0" eval 'gguf_rows run.gguf blk.0.attn_qkv.bias | uniq -c | xargs'
}

@test "q8_0 takes the matrices that its blocks divide" {
  run -0 apt-train export "$CHAT" --to chat.gguf --dtype q8_0
  [[ $output != *note* ]]
  has chat.gguf '.["general.file_type"] == 7 and all(.tensors[]; .type == if .shape[1] then 8 else 0 end)
    and .tensors["blk.0.attn_norm.weight"].offset == (330 * 2 * 34 / 32 | ceil) * 32'
  fresh llama ''
  run -0 apt-train export run --to run.gguf --dtype q8_0
  said "note" "token_embd.weight and 25 more" "f16"
  has run.gguf '[.tensors["blk.0.ffn_up.weight", "blk.0.ffn_down.weight"].type] == [1, 8]'
  has run.gguf "$(stat -c %s run.gguf)"' == .start + .tensors["output.weight"].offset + 600 * 16 * 2'
  run -2 apt-train export run --to folder --dtype q8_0
  said "only GGUF has"
}

@test "a GGUF file is whole or absent, and replaces nothing" {
  fresh llama 'depth = 1;'
  apt-train export run --to whole.gguf
  for fault in FAULT_FAIL FAULT_KILL; do
    for ((change = 1; ; change++)); do
      rm -rf place
      mkdir place
      run env "$fault=$change" apt-train-faulty export run --to place/out.gguf
      [[ $status != 0 ]] || break
      if [ ! -e place/out.gguf ]; then
        [[ $fault == FAULT_KILL || -z $(ls -A place) ]]
        apt-train export run --to place/out.gguf
      fi
      cmp whole.gguf place/out.gguf
    done
    [ "$change" -gt 10 ]
  done
  run -2 apt-train export "$CHAT" --to place/out.gguf
  said "nothing is replaced"
  cmp whole.gguf place/out.gguf
  run -2 apt-train export "$CHAT" --to place --format gguf
  said "this is a folder"

  fresh llama '' optimizer.lr=1e6 optimizer.warmup=0
  run -1 apt-train export run --to wide/out.gguf --dtype f16
  said "embed.weight holds" "beyond f16"
  [ -z "$(ls -A wide)" ]
}

@test "a rope's scaling becomes GGUF keys or divisors, or is refused" {
  apt-train export "$HF/llama" --to llama3.gguf
  # Transformers' frequencies without the scaling, over those with it.
  gguf_rows llama3.gguf rope_freqs.weight | jq -es '[., [1.0555005, 3.9635935, 8, 8]] | transpose | all(.[0] / .[1] - 1 | fabs < 1e-5)'
  local yarn='rope_type: "yarn", factor: 4, original_max_position_embeddings: 24'
  edited "$HF/llama" config.json ".rope_scaling = {$yarn, attention_factor: 2}"
  apt-train export edited --to yarn.gguf
  has yarn.gguf '[.["llama.rope.scaling." + ("type", "factor", "original_context_length")]] == ["yarn", 4, 24]
    and (.["llama.rope.scaling.attn_factor"] * (1 + 0.1 * (4 | log)) - 2 | fabs) < 1e-6'
  edited "$HF/llama" config.json '.rope_scaling = {type: "linear", factor: 3}'
  apt-train export edited --to linear.gguf
  has linear.gguf '[.["llama.rope.scaling." + ("type", "factor")]] == ["linear", 3] and .tensors["rope_freqs.weight"] == null'
  fresh llama 'rotary_share = 0.5; scaling = { rope_type = "longrope"; factor = 4; original_max_position_embeddings = 16;
    short_factor = [1.0, 2.0]; long_factor = [3.0, 5.0]; };'
  run -0 apt-train export run --to long.gguf
  said "note" "--ctx-size is over 16"
  prints "1 2 3 5" eval '(gguf_rows long.gguf rope_factors_short.weight; gguf_rows long.gguf rope_factors_long.weight) | xargs'
  has long.gguf '.["phi3.rope.dimension_count"] == 4 and (.["phi3.rope.scaling.attn_factor"] - (1.5 | sqrt) | fabs) < 1e-6
    and .tensors["blk.0.ffn_up.weight"].shape == [16, 64]'

  edited "$HF/llama" config.json ".rope_scaling = {$yarn, beta_fast: 8}"
  refused edited beta_fast
  edited "$HF/qwen2" config.json "del(.rope_parameters) | .rope_scaling = $(jq .rope_scaling "$HF/llama/config.json")"
  refused edited "qwen2 has no llama3 scaling"
}

@test "GGUF gives a window as llama.cpp's pattern, or else as the context" {
  fresh gemma3 'kv_heads = 1; head_size = 8; window = 5; window_period = 3; local_theta = 50; query_scalar = 2;'
  apt-train export run --to gemma3.gguf
  has gemma3.gguf '[.["gemma3." + ("attention.sliding_window", "attention.sliding_window_pattern", "rope.freq_base_swa",
    "context_length")]] == [5, 3, 50, 16]'
  apt-train export run --to ours --format safetensors
  gguf_rows gemma3.gguf blk.3.post_ffw_norm.weight | diff <(stored_rows ours block.3.mlp.post_norm.weight) -
  paste <(gguf_rows gemma3.gguf blk.0.attn_q_norm.weight) <(stored_rows ours block.0.attn.q_norm.weight) |
    jq -eRs 'split("\n")[:-1] | map([scan("\\S+") | tonumber]) | length == 8 and all(.[0] / .[1] - 2 | fabs < 1e-6)'
  fresh gemma3 'kv_heads = 1; head_size = 8; window = 5; sliding = "index > 1";'
  refused run layer_types "layer 2"
  fresh gemma3 'kv_heads = 1; head_size = 8; window = 5; sliding = true;'
  refused run layer_types "a layer with full attention"

  fresh llama 'window = 5;'
  run -0 apt-train export run --to mistral.gguf
  said "warning: sliding_window" "its 5 positions"
  has mistral.gguf '.["llama.context_length"] == 5'
}

@test "GGUF has the delta rule's value heads in llama.cpp's order, and a gate after each head of q" {
  local sizes='kv_heads = 1; head_size = 8; key_heads = 2; value_heads = 6; key_size = 2; attention_period = 2;'
  fresh qwen3_5 "$sizes value_size = 2;"
  run -0 apt-train export run --to run.gguf
  said "warning: linear_attention"
  has run.gguf '[.["qwen35." + ("full_attention_interval", "rope.dimension_sections", "ssm.inner_size")]] == [2, [1, 0, 0, 0], 12]'
  apt-train export run --to ours --format safetensors
  stored_rows ours block.0.delta.rule.dt_bias | awk '{ r[NR] = $0 } END { print r[1] "\n" r[4] "\n" r[2] "\n" r[5] "\n" r[3] "\n" r[6] }' >expected
  gguf_rows run.gguf blk.0.ssm_dt.bias | diff expected -
  stored_rows ours block.0.delta.out.weight | awk '{ print $1, $2, $7, $8, $3, $4, $9, $10, $5, $6, $11, $12 }' >expected
  gguf_rows run.gguf blk.0.ssm_out.weight | diff -b - <(sed 's/^/ /' expected)
  jq -en --slurpfile a <(gguf_rows run.gguf blk.2.ssm_a) --slurpfile log <(stored_rows ours block.2.delta.rule.A_log) \
    '[$a, [$log[0, 3, 1, 4, 2, 5]]] | transpose | all(.[0] / (.[1] | exp) + 1 | fabs < 1e-6)'
  for rows in 1,8p 9,16p; do
    for part in q gate; do stored_rows ours block.1.attn.$part.weight | sed -n $rows; done
  done >expected
  gguf_rows run.gguf blk.1.attn_q.weight | diff expected -
  apt-train export run --to half.gguf --dtype f16
  has half.gguf '.tensors["blk.0.ssm_conv1d.weight"] | [.shape, .type] == [[4, 20], 0]'

  fresh qwen3_5 "$sizes value_size = 4;"
  refused run linear_value_head_dim
  fresh qwen3_5 "$sizes value_size = 2; attends = \"index == 1\";"
  refused run layer_types "layer 3"
}

@test "every family that llama.cpp runs exports to GGUF, but not with what it would compute differently" {
  local model vars architecture unlike key count=0
  while IFS='|' read -r model vars architecture unlike key; do
    fresh "$model" "$vars"
    apt-train export run --to "$((++count)).gguf"
    has "$count.gguf" ".[\"general.architecture\"] == \"$architecture\""
    fresh "$model" "$vars $unlike"
    refused run "$key" "llama.cpp's $architecture"
  done <<'END'
llama|qkv_bias = true;|qwen2|head_size = 4;|head_dim
llama|qk_norm = true;|qwen3|qkv_bias = true; out_bias = true;|attention_bias
llama|roped = "index != 3";|smollm3|mlp_bias = true;|mlp_bias
gemma2|kv_heads = 1; head_size = 8;|gemma2|tied = false;|tie_word_embeddings
gemma3|kv_heads = 1; head_size = 8; window_period = 2;|gemma3|local_scaling = { rope_type = "linear"; factor = 2; };|sliding layers
olmo|window = 4; tied = true;|olmo2|local_theta = 9;|rope_theta
granite|kv_heads = 1;|granite|residual_scale = 0;|residual_multiplier
gpt_neox||gptneox|attention_bias = false;|attention_bias
END
  has 6.gguf '.tensors | has("output.weight")'
  run -0 apt-train export "$HF/gemma3" --to wrapped.gguf
  said "warning" "only the language model"
  has wrapped.gguf '.["general.architecture"] == "gemma3" and all(.tensors | keys[]; test("^(blk|token_embd|output)"))'
  fresh gpt_neox ''
  run -0 apt-train export run --to exact.gguf
  said "warning: hidden_act" GELU
}

@test "GGUF has a token for every row, and every token that ends an answer" {
  edited "$CHAT" generation_config.json '.eos_token_id = [5, 0, 7, 9]'
  train run 1 hf/run.cfg model.load=edited 'data.add_tokens=["<tool>"]' model.vars.vocab=333 train.steps=1
  run -0 apt-train export run --to run.gguf
  said "warning: eos_token_id" "3 end tokens"
  has run.gguf '.tokens[330:] == ["<tool>", "[PAD331]", "[PAD332]"] and .token_type[330:] == [3, 5, 5]
    and [.eos_token_id, .eot_token_id, .eom_token_id] == [0, 5, 7]'

  edited "$CHAT" tokenizer.json '.added_tokens += [{id: 330, content: "<image>"}]'
  run -0 apt-train export edited --to beyond.gguf
  said "note" "<image>" "no row"
  has beyond.gguf '.tokens | length == 330'

  run -0 apt-train export "$HF/gpt2" --to none.gguf
  said "warning" "--tokenizer"
  has none.gguf '.model == "no_vocab" and .["gpt2.vocab_size"] == 257'
  fresh llama 'vocab = 256;'
  apt-train export run --to bytes.gguf
  has bytes.gguf '[.tokens[32, 97], .merges, .eos_token_id] == ["Ġ", "a", [], 255]'
  seq -s ' ' 100 >spaced.txt
  fresh llama '' data.tokenizer=chars data.train=spaced.txt
  apt-train export run --to chars.gguf
  has chars.gguf '[.tokens[1], .add_space_prefix, .eos_token_id] == ["▁", false, 599]'
  fresh llama 'vocab = "data_vocab";' data.tokenizer=chars
  refused run "needs an end token" model.vars.vocab
}

@test "GGUF names the pattern that a byte-level tokenizer really has" {
  local words="(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\\\\r\\\\n\\\\p{L}\\\\p{N}]?\\\\p{L}+" name filter
  local rest=' ?[^\\s\\p{L}\\p{N}]+[\\r\\n]*|\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+'
  local steps="def first(step): .pre_tokenizer |= {type: \"Sequence\", pretokenizers: [step, .]};
    def digits(count): .pre_tokenizer.use_regex = false
      | first({type: \"Split\", behavior: \"Isolated\", pattern: {Regex: (\"$words|\\\\p{N}\" + count + \"|$rest\")}});"
  while read -r name filter; do
    edited "$CHAT" tokenizer.json "$steps $filter"
    apt-train export edited --to "$name.gguf"
    has "$name.gguf" ".pre == \"$name\""
  done <<'END'
smollm first({type: "Digits", individual_digits: true})
qwen2 digits("")
dbrx digits("{1,3}")
llama-bpe digits("{1,3}") | .model.ignore_merges = true
END
  while read -r name filter; do
    edited "$CHAT" tokenizer.json "$steps $filter"
    refused edited "other ids" "$name"
  done <<'END'
pre_tokenizer digits("{1,2}")
pre_tokenizer first({type: "Digits", individual_digits: false})
ignore_merges .model.ignore_merges = true
add_prefix_space .pre_tokenizer.add_prefix_space = true
Replace .normalizer = {type: "Replace", pattern: {String: "a"}, content: "b"}
END
  edited "$CHAT" tokenizer.json '.normalizer = {type: "NFC"} | .added_tokens[1].rstrip = true'
  run -0 apt-train export edited --to warned.gguf
  said "note" NFC
  said "warning: rstrip" "<|im_start|>"
}

@test "GGUF's scores give a byte-fallback tokenizer's merges, and its spaces are marked as there" {
  fresh llama ''
  pieces '.pre_tokenizer = null | .normalizer = {type: "Sequence", normalizers: [{type: "Prepend", prepend: "▁"}, $replace]}'
  apt-train export run --tokenizer pieces --to prepend.gguf
  has prepend.gguf '[.model, .add_space_prefix, .add_bos_token, .bos_token_id, .eos_token_id] == ["llama", true, true, 1, 2]
    and .token_type[.tokens | index("<0x0A>")] == 6'
  gguf prepend.gguf | jq -e --slurpfile t pieces/tokenizer.json '$t[0].model as $model
    | [.["tokenizer.ggml.scores"][$model.vocab[$model.merges[] | add]]] == [range(245) | -1 - .]'
  pieces '.normalizer = $replace | .pre_tokenizer = {type: "Split", pattern: {String: " "}, behavior: "MergedWithPrevious"}'
  apt-train export run --tokenizer pieces --to replace.gguf
  has replace.gguf '.add_space_prefix == false'

  pieces .
  run -0 apt-train export run --tokenizer pieces --to first.gguf
  said "warning: prepend_scheme" "after every added token"
  has first.gguf '.add_space_prefix'
  echo '{% for m in messages %}</s>{{ m.content }}{% endfor %}' >pieces/chat_template.jinja
  run -0 apt-train export run --tokenizer pieces --to chat.gguf
  said "warning: prepend_scheme" "chats get"
  said "warning" "puts <s> before a chat"
  has chat.gguf '.add_space_prefix == false'

  pieces '.model.vocab.zq = 561'
  TOKENIZER=pieces refused run '"zq"' "no merge"
  pieces '.pre_tokenizer.split = true'
  TOKENIZER=pieces refused run '"▁▁"' split
  pieces '.pre_tokenizer |= {type: "Sequence", pretokenizers: [{type: "Digits"}, .]}'
  TOKENIZER=pieces refused run pre_tokenizer
}

@test "GGUF has the name under which llama.cpp strips spaces only if the tokenizer does so too" {
  fresh llama 'rotary_share = 0.5;'
  local tokens='.added_tokens[2].rstrip = true | .added_tokens += [{id: 561, content: "<|endoftext|>", special: true}]'
  pieces "$tokens"' | .added_tokens += [{id: 562, content: "<|user|>", special: true, rstrip: true}]'
  run -0 apt-train export run --tokenizer pieces --to stripped.gguf
  [[ $output != *rstrip* ]]
  has stripped.gguf '.["general.name"] == "Phi-3"'
  pieces "$tokens"' | .added_tokens += [{id: 562, content: "<|user|>", special: true}]'
  run -0 apt-train export run --tokenizer pieces --to phi3.gguf
  said "warning: rstrip"
  has phi3.gguf '.["general.name"] == null'
}
