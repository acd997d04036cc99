#!/usr/bin/env bats
# tokenize --learn. tests/cases/pieces/learned_merges.txt is what the tokenizers library's trainer
# finds in texts.jsonl, for 400 tokens.
load helpers

merges() { jq -r '.model.merges[]' "$1/tokenizer.json"; }

# learns FOLDER ARGUMENT...
learns() { apt-train tokenize --learn 400 --to "$@"; }

@test "the merges are those of the library's trainer" {
  run -0 learns words "$CASES/pieces/texts.jsonl"
  said "wrote a tokenizer of 400 tokens"
  merges words | cmp - "$CASES/pieces/learned_merges.txt"
  jq -e '[.model.vocab[]] == [range(400)] and .added_tokens[0].id == 399' words/tokenizer.json
}

@test "runs merge from the left, an end token is not learned, and too little text is told" {
  printf 'aaaaa<|endoftext|>aaa<|endoftext|>ab' >a.txt
  run -0 learns words a.txt
  said "warning" "only 261 of the 400 tokens"
  said "3.33 bytes a token"
  prints $'a a\naa a\na b\naa aaa' merges words
}

@test "a word of megabytes is learned from, and gives no token over 1024 bytes" {
  head -c 2000000 /dev/zero | tr '\0' = >a.txt
  learns words a.txt
  jq -e '[.model.vocab | keys[] | length] | max == 1024' words/tokenizer.json
}

@test "threads, chunks and the file's kind change nothing" {
  head -c 400000 "$BUILD/examples/corpus.txt" | iconv -c -f UTF-8 -t UTF-8 >a.txt || true
  jq -Rsc '{body: .}' a.txt >a.jsonl
  iconv -f UTF-8 -t UTF-16 a.txt | gzip >b.txt.gz
  apt-train tokenize --learn 3000 a.jsonl --field body --to whole
  OMP_NUM_THREADS=3 apt-train tokenize --learn 3000 a.txt --to threads
  apt-train tokenize --learn 3000 b.txt.gz --to packed
  diff -r whole threads
  diff -r whole packed
}

@test "chats give their messages and calls, and completions their two texts" {
  jq -nc '{messages: [{role: "system", content: "ab"}, {role: "user", content: [{type: "text", text: "cd"}]},
    {role: "assistant", reasoning_content: "ef", content: "gh"}]}' >chats.jsonl
  printf 'prompt,completion\nij,kl\n' >rows.csv
  run -0 learns words chats.jsonl rows.csv
  [ "${#lines[@]}" = 2 ]
  prints $'a b\nc d\ne f\ng h\ni j\nk l' merges words
  jq -nc '{tools: [{name: "offered"}], messages: [{role: "user", content: "?"},
    {role: "assistant", tool_calls: [{name: "called", arguments: {x: "argued"}}]}]}' >calls.jsonl
  run -0 learns tools calls.jsonl
  [ "${#lines[@]}" = 2 ]
  jq -e '.model.vocab | has("offered") and has("called") and has("argued")' tools/tokenizer.json
}

@test "a preference pair gives its prompt once, and both answers" {
  # A prompt that counted twice would be merged first.
  jq -nc '{prompt: "yz", chosen: "ab", rejected: "cd"}, {prompt: "wx", chosen: "", rejected: "ef"},
    (def chat(answer): [{role: "user", content: "uv"}, {role: "assistant", content: answer}];
      {messages: chat("gh"), chosen: chat("gh"), rejected: chat("ij")})' >pairs.jsonl
  run -0 learns words pairs.jsonl
  [ "${#lines[@]}" = 2 ]
  prints $'a b\nc d\ne f\ng h\ni j\nu v\nw x\ny z' merges words
}

@test "a run trains with it, ends its texts, and exports it" {
  printf '{"text": "the quick brown fox"}\n%.0s' {1..40} >rows.jsonl
  learns words rows.jsonl "$CASES/pieces/texts.jsonl"
  cat >run.cfg <<'END'
model = { use = "llama"; vars = { vocab = "data_vocab"; width = 32; depth = 1; heads = 2; ffn = 32; }; };
data = { train = "rows.jsonl"; tokenizer = "words/"; seq_len = 7; };
train = { steps = 40; batch = 4; }; optimizer = { lr = 0.02; };
END
  train run 1 run.cfg
  apt-train export run --to out
  apt-train export run --to out.gguf
  cmp {words,out}/tokenizer.json
  jq -e '.eos_token_id == 399 and .vocab_size == 400' out/config.json
  prints "the quick brown fox" apt-train sample out --prompt the --temperature 0
}

@test "what cannot be learned from is refused, and nothing is written or replaced" {
  echo '{"input_ids": [97, 98, 97, 98]}' >ids.jsonl
  printf 'tea\n\xe9\n' >latin.txt
  : >empty.txt
  run -2 learns words ids.jsonl
  said "ids.jsonl" "input_ids"
  run -2 learns words latin.txt
  said "latin.txt:2" "not UTF-8"
  run -2 learns words empty.txt
  said "no text to learn from"
  run -2 learns words empty.txt --tokenizer bytes
  said "takes no --tokenizer"
  run -2 apt-train tokenize --learn 400 empty.txt
  said "--to DIR"
  run -2 apt-train tokenize --learn 256 empty.txt --to words
  said "from 257"
  [ -z "$(find . -name '*words*')" ]
  run -2 learns . "$CASES/pieces/texts.jsonl"
  said "nothing is replaced"
}
