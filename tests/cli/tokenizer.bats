#!/usr/bin/env bats
# Tokenizers' files through the commands. In tests/cases/pieces, the ids are the tokenizers library's.
load helpers

# pieces STYLE: a folder of that name, with one of the three ways to say byte-fallback BPE.
pieces() {
  mkdir "$1"
  jq --arg style "$1" '{type: "Replace", pattern: {String: " "}, content: "▁"} as $replace | . + {
      metaspace: {},
      prepend: {pre_tokenizer: null,
        normalizer: {type: "Sequence", normalizers: [{type: "Prepend", prepend: "▁"}, $replace]}},
      replace: {normalizer: $replace, decoder: (.decoder | del(.decoders[3])),
        pre_tokenizer: {type: "Split", pattern: {String: " "}, behavior: "MergedWithPrevious"}}
    }[$style]' "$CASES/pieces/tokenizer.json" >"$1/tokenizer.json"
}

# small_run TOKENIZER: run.cfg, for rows.jsonl.
small_run() {
  cat >run.cfg <<EOF
model = { use = "llama"; vars = { vocab = "data_vocab"; width = 32; depth = 1; heads = 2; ffn = 32; }; };
data = { train = "rows.jsonl"; tokenizer = "$1/"; seq_len = 48; };
train = { steps = 2; batch = 2; }; optimizer = { lr = 0.01; };
EOF
}

two_chats() {
  printf '{"messages": [{"role": "user", "content": "%s"}, {"role": "assistant", "content": "%s"}]}\n' \
    tea "the tide" sum two >rows.jsonl
}

# ids TOKENIZER TEXT
ids() {
  jq -nc --arg text "$2" '{$text}' >text.jsonl
  apt-train tokenize --tokenizer "$1" text.jsonl --ids | jq -c .
}

@test "byte-fallback tokenizers give the library's ids" {
  for style in metaspace prepend replace; do
    pieces $style
    apt-train tokenize --tokenizer $style "$CASES/pieces/texts.jsonl" --ids | jq -c . >got
    jq -c . "$CASES/pieces/$style.expected.jsonl" | diff - got
  done
}

@test "a text that is read in chunks gives the ids that it gives as one row" {
  local text escaped
  text=$(jq -rs 'map(.text) | add' "$CASES/pieces/texts.jsonl")
  escaped=$(jq -n --arg text "$text" '$text' | sed 's/^"//; s/"$//')
  for _ in {1..400}; do printf %s "$text"; done >long.txt
  printf '{"text": "%s"}\n' "$(for _ in {1..400}; do printf %s "$escaped"; done)" >long.jsonl
  for style in metaspace prepend replace; do
    pieces $style
    apt-train tokenize --tokenizer $style long.txt --ids >chunks
    apt-train tokenize --tokenizer $style long.jsonl --ids >whole
    [ "$(wc -c <whole)" -gt 1000000 ]
    cmp chunks whole
  done
}

@test "sample keeps the space after a prompt, and adds none without one" {
  pieces prepend
  printf 'model\0' >prepend/tokenizer.model
  printf '{"prompt": "%s", "completion": "%s"}\n' "The tide" " turns ☕" "The tide" " turns ☕" >rows.jsonl
  small_run prepend
  train run 1 run.cfg train.steps=80
  prints "The tide turns ☕" apt-train sample run --prompt "The tide" --temperature 0
  apt-train export run --to out
  cmp prepend/tokenizer.model out/tokenizer.model

  printf '{"prompt": "", "completion": "%s"}\n' "the horse" "the horse" >rows.jsonl
  train other 1 run.cfg train.steps=80
  prints "the horse" apt-train sample other --prompt "" --temperature 0
}

@test "data.template leaves no old template in a checkpoint or an export" {
  cp -r "$CASES/tokenizer" words
  mkdir words/additional_chat_templates
  echo OLD | tee words/chat_template.jinja >words/additional_chat_templates/tool_use.jinja
  echo '{"chat_template": "OLD"}' >words/special_tokens_map.json
  echo '{"chat_template": [{"name": "rag", "template": "OLD"}], "stride": 3,
    "model_max_length": 1000000000000000019884624838656}' >words/tokenizer_config.json
  two_chats
  small_run words
  train run 1 run.cfg data.template=chatml
  apt-train export run --to out
  run -1 grep -rIl OLD run/ out
  grep -F im_start out/chat_template.jinja
  grep -E '"stride": 3,?$' out/tokenizer_config.json
}

@test "a data.template that is a Git LFS pointer is refused as one" {
  two_chats
  small_run "$CASES/tokenizer"
  printf 'version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n' >chat.jinja
  run -2 apt-train -c run.cfg -o run -s data.template=chat.jinja
  said "chat.jinja: this is a Git LFS pointer"
}

@test "added tokens serve the template, and last through a resume, an export and a further run" {
  pieces metaspace
  two_chats
  small_run metaspace
  echo 'extends = "run.cfg";
    data = { template = "chatml"; add_tokens = ["<|im_start|>", "<|im_end|>"]; };' >added.cfg
  train whole 1 added.cfg
  train run 1 added.cfg --stop-at=1
  train run 1 added.cfg
  same_bits run whole
  apt-train export run --to out
  prints "[1,562,561]" ids out "<|im_end|><|im_start|>"
  jq -e '.added_tokens[-1] | .id == 562 and .special' out/tokenizer.json
  jq -e '.vocab_size == 563' out/config.json

  echo 'model = { load = "out"; }; train = { steps = 2; batch = 2; }; optimizer = { lr = 0.01; };
    data = { train = "rows.jsonl"; seq_len = 48; add_tokens = ["</s>", "<tool>"]; };' >more.cfg
  run -0 train more 1 more.cfg --stop-at=1
  said "note:" "data.add_tokens" '"</s>" is 2'
  run -0 train more 1 more.cfg
  said "note:" "already has 1 of data.add_tokens" '"</s>" is 2'
  apt-train export more --to grown
  prints "[1,563,562]" ids grown "<tool><|im_end|>"
  jq -e '.vocab_size == 564' grown/config.json
}

@test "tokens that cannot be added are refused" {
  pieces metaspace
  two_chats
  small_run metaspace
  run -2 train run 1 run.cfg 'data.add_tokens=["<a>","<a>"]'
  said data.add_tokens '"<a>" twice'
  run -2 train run 1 run.cfg 'data.add_tokens=[""]'
  said data.add_tokens "1 to 1024 bytes"
  for kind in bytes chars; do
    run -2 train run 1 run.cfg 'data.add_tokens=["<a>"]' data.tokenizer=$kind
    said data.add_tokens "needs a BPE tokenizer" "has $kind"
  done
}

@test "a tokenizer's file of another kind is named for what it is" {
  echo text >t.txt
  while IFS='|' read -r name contents kind; do
    rm -rf folder && mkdir folder
    printf '%b' "$contents" >"folder/$name"
    for path in folder "folder/$name"; do
      run -2 apt-train tokenize --tokenizer "$path" t.txt --ids
      said "folder/$name" "$kind"
    done
  done <<'EOF'
tokenizer.json|version https://git-lfs.github.com/spec/v1\noid sha256:1|Git LFS pointer
tokenizer.model|version https://git-lfs.github.com/spec/v1\noid sha256:1|Git LFS pointer
tokenizer.json|<!DOCTYPE html>|HTML page
tokenizer.model|IQ== 0\nIg== 1\n|is a tiktoken file
tokenizer.json|\n\x0e\n\x05<unk>\x15\x00\x00\x00\x00\x18\x02|is a SentencePiece model
tokenizer.model|\n\x0e\n\x05<unk>\x15\x00\x00\x00\x00\x18\x02|save_pretrained
tokenizer.json|{"model": {"vocab": [["a", 0]]}}|Unigram
tokenizer.json|{"model": {"type": "WordPiece"}}|WordPiece
vocab.txt|[PAD]\n|WordPiece
tekken.json|{"vocab": []}|tekken
tokenizer.json|{"model_type": "llama"}|config.json
tokenizer.json|{"a": 0}|vocab.json
EOF
}
