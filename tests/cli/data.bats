# Tokenizing, and training on text, JSONL and token files.
# shellcheck disable=SC2154 # Bats sets output
load helpers

# run_file DATA_KEYS: writes run.cfg, with the small BPE tokenizer.
run_file() {
  export APT_TRAIN_CACHE=$PWD/cache
  cat >run.cfg <<END
model = { use = "gpt2";
          vars = { vocab = "data_vocab"; context = 128; width = 16; depth = 2; heads = 2; dropout = 0.1; }; };
data = { tokenizer = "$CASES/tokenizer"; seq_len = 16; $1 };
train = { steps = 3; batch = 6; };
optimizer = { type = "sgd"; lr = 0.1; };
END
}

documents() { jq -nc 'range(40) | {text: "the abc of \(. * 37)"}'; }

# Answers of 1 to 12 tokens, and each one's end token.
conversations() {
  jq -nc 'range(12) | {messages: [{role: "user", content: ("q" * (1 + . * 7 % 12 * 5))},
                                  {role: "assistant", content: ("x" * (. + 1))}]}'
}

@test "tokenize prints ids, and writes files that train as their text does" {
  mkdir "mes données"
  documents >"mes données/é 1.jsonl"
  printf 'the\r\n' >a.txt
  apt-train tokenize --tokenizer "$CASES/tokenizer" a.txt a.txt --ids |
    jq -es '. == [[116, 261, 13, 10], [116, 261, 13, 10]]'
  apt-train tokenize --tokenizer "$CASES/tokenizer/tokenizer.json" "mes données"/*.jsonl --to "où/a b"
  run_file 'train = "mes données/*.jsonl";'
  train text 1 run.cfg
  train ids 1 run.cfg "data.train=où/a b"
  same_bits text ids
}

@test "tokenize refuses bad input, and keeps what was there" {
  documents >a.jsonl
  apt-train tokenize --tokenizer bytes a.jsonl --to out
  cp out.bin before.bin
  echo '{"text": ' >>a.jsonl
  run -2 apt-train tokenize --tokenizer bytes a.jsonl --to out
  said a.jsonl:41: JSON
  cmp out.bin before.bin
  [ "$(echo out* .out*)" = "out.bin out.idx out.tokenizer .out*" ]
  run -2 apt-train tokenize --tokenizer bytes a.jsonl
  said --to --ids
  echo '{"prompt": "a", "completion": "b"}' >a.jsonl
  run -2 apt-train tokenize --tokenizer bytes a.jsonl --to out
  said a.jsonl answers
  prints '[97]' apt-train tokenize --tokenizer bytes a.jsonl --field prompt --ids
}

@test "only answers count, on any layout and with any padding, and cuts are reported" {
  conversations >chat.jsonl
  run_file 'train = "chat.jsonl"; valid = "chat.jsonl"; template = "chatml";'
  train one 1 run.cfg data.seq_len=128 train.micro_batches=1
  run -0 train many 4 run.cfg data.seq_len=128 train.micro_batches=3 parallel.pp=2 parallel.mp=2 \
    parallel.sequence=true
  same_to_rounding many one
  train apart 1 run.cfg data.seq_len=128 train.micro_batches=6
  same_to_rounding apart one
  apt-train eval one -c run.cfg -s data.seq_len=128 --json | jq -e '.targets == 90'
  run -0 train short 2 run.cfg data.seq_len=64 parallel.dp=2
  said warning: "4 of 12 examples for training" "lose 48 tokens" "3 keep none"
}

@test "a resume notices another field or tokenizer, and not another place" {
  documents | jq -c '.other = .text + "!"' >a.jsonl
  run_file 'train = "a.jsonl";'
  train run 1 run.cfg --stop-at=1
  run -2 train run 1 run.cfg data.field=other
  said data.train --amend
  cp -r "$CASES/tokenizer" moved
  train run 1 run.cfg data.tokenizer=moved --stop-at=2
  jq '.model.merges |= reverse' "$CASES/tokenizer/tokenizer.json" >moved/tokenizer.json
  run -2 train run 1 run.cfg data.tokenizer=moved
  said data.tokenizer "other ids"
}

@test "a job waits past its timeout for another that tokenizes, and takes over if that one dies" {
  documents >a.jsonl
  run_file 'train = "a.jsonl";'
  run -0 train first 1 run.cfg
  said tokenized
  entry=$(echo cache/*.ids)
  mkdir "${entry%.ids}.partial"
  mv "$entry" "${entry%.ids}.partial/left-by-a-crash.ids"
  exec 8>"${entry%.ids}.partial/lock"
  flock 8
  train second 2 run.cfg train.timeout=2 2>log 8>&- 3>&- &
  await grep -q "waiting for another job" log
  sleep 2.5
  exec 8>&-
  wait $!
  [ "$(grep -c tokenized log)" = 1 ]
  [ "$(echo cache/*)" = "$entry" ]
  same_to_rounding second first
}

@test "a sparse file of over 2^32 tokens trains, and a bad id at its end is placed" {
  truncate -s 9G big.u16
  printf '\0\2\0\0' >>big.u16
  run_file 'train = "big.u16";'
  train run 1 run.cfg
  holds run 'length == 3'
  run -2 train held 1 run.cfg data.holdout=4e-9
  said big.u16 "token 4831838208" "id 512"
}

@test "text is not taken for ids, nor JSONL for text" {
  documents | tee a.jsonl >a.jsonl.00
  run_file 'train = "a.jsonl"; format = "u16";'
  run -2 train run 1 run.cfg
  said "a.jsonl is named as text"
  run -2 apt-train tokenize --tokenizer bytes a.jsonl.00 --ids
  said "a.jsonl.00" "looks like JSONL"
}

@test "tool calls that the template would drop are refused, and rows without an answer skipped" {
  conversations >chat.jsonl
  echo '{"prompt": "a", "completion": null}' >>chat.jsonl
  run_file 'train = "chat.jsonl"; template = "plain"; valid = ({ path = "chat.jsonl"; weight = 2; }, { path = "chat.jsonl"; });'
  run -0 train run 1 run.cfg data.seq_len=128
  said "weights in data.valid have no effect"
  echo '{"messages": [{"role": "user", "content": "a"}, {"role": "assistant", "tool_calls": [{}]}]}' >>chat.jsonl
  run -2 train calls 1 run.cfg data.seq_len=128
  said "chat.jsonl:14:" tool_calls
}

@test "loaded weights refuse a tokenizer that moves their added tokens" {
  documents >a.jsonl
  run_file 'train = "a.jsonl";'
  train first 1 run.cfg
  jq '.added_tokens |= (.[0].content as $first | .[0].content = .[1].content | .[1].content = $first)' \
    "$CASES/tokenizer/tokenizer.json" >tokenizer.json
  run -2 train second 1 run.cfg model.load=first data.tokenizer=tokenizer.json
  said "gives other ids"
}

@test "an export names its tokenizer's class, and warns where transformers will ignore it" {
  documents >a.jsonl
  run_file 'train = "a.jsonl";'
  sed -i 's/"gpt2"/"llama"/; s/context = 128;/ffn = 8; qkv_bias = true;/; s/dropout = 0.1;//' run.cfg
  train run 1 run.cfg "data.tokenizer=$CASES/tokenizer/tokenizer.json"
  run -0 apt-train export run --to out
  said "warning" AutoTokenizer
  jq -e '.tokenizer_class == "PreTrainedTokenizerFast" and .eos_token == "<|endoftext|>"' out/tokenizer_config.json
  touch out/metrics.jsonl
  apt-train export out --to again
}
