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

@test "tool calls that the template would drop are told, and rows without an answer skipped" {
  conversations >chat.jsonl
  echo '{"prompt": "a", "completion": null}' >>chat.jsonl
  run_file 'train = "chat.jsonl"; template = "plain"; valid = ({ path = "chat.jsonl"; weight = 2; }, { path = "chat.jsonl"; });'
  run -0 train run 1 run.cfg data.seq_len=128
  said "weights in data.valid have no effect"
  echo '{"messages": [{"role": "user", "content": "a"}, {"role": "assistant", "tool_calls": [{}]}]}' >>chat.jsonl
  run -0 train calls 1 run.cfg data.seq_len=128
  said "warning: chat.jsonl" tool_calls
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

# Parquet needs libduckdb. Where APT_TRAIN_DUCKDB names it, as in CI, its absence is a failure.
need_duckdb() { [ -n "${APT_TRAIN_DUCKDB:-}" ] || [ -e "$BUILD/duckdb" ] || skip "no libduckdb"; }

ids_of() { apt-train tokenize --tokenizer bytes --ids "$@"; }

@test "a resume may switch between containers of the same rows" {
  documents >a.jsonl
  jq -s . a.jsonl | xz >a.json.xz
  { head -20 a.jsonl | zstd -q && tail -20 a.jsonl | zstd -q; } >a.jsonl.zst
  { echo text && jq -r '[.text] | @csv' a.jsonl; } | iconv -t UTF-16 | bzip2 >a.csv.bz2
  run_file 'train = "a.jsonl";'
  train whole 1 run.cfg train.steps=4
  step=0
  for file in a.json.xz a.jsonl.zst a.csv.bz2 a.jsonl; do
    train run 1 run.cfg train.steps=4 data.train=$file --stop-at=$((++step))
  done
  same_bits run whole
}

@test "data.columns names a CSV's columns, whatever else they are called" {
  { echo Text,Reply && seq 12 | sed 's/.*/q&,00&/'; } >a.csv
  seq 12 | jq -c '{prompt: "q\(.)", completion: "00\(.)"}' >a.jsonl
  run_file 'train = "a.jsonl";'
  train plain 1 run.cfg
  run_file 'train = "a.csv"; columns = { prompt = "Text"; completion = "Reply"; };'
  train named 1 run.cfg
  same_bits named plain
}

@test "compressed text trains as plain text does, and one that is cut short is refused" {
  seq 3000 >a.txt
  gzip -k a.txt
  run_file 'train = "a.txt";'
  train plain 1 run.cfg data.tokenizer=bytes
  train packed 1 run.cfg data.tokenizer=bytes data.train=a.txt.gz
  same_bits packed plain
  truncate -s -1 a.txt.gz
  run -2 train cut 1 run.cfg data.tokenizer=bytes data.train=a.txt.gz
  said a.txt.gz "cut short"
  [ -z "$(find cache -name '*.partial')" ]
}

@test "Parquet rows come in order, from a column of bytes, past images, under any name" {
  need_duckdb
  mkdir text=other
  cp "$CASES/parquet/documents.parquet" "text=other/it's [a]*.parquet"
  jq -nc 'range(5000) | {text: "row \(. % 7) \(. / 1000 | floor)"}' >a.jsonl
  ids_of a.jsonl >expected
  ids_of text=other/* | cmp - expected
  run -2 ids_of text=other/* --field body
  said "row 1:" body image
  head -c -9 text=other/* >cut.parquet
  run -2 ids_of cut.parquet
  said cut.parquet "cut short"
  printf PAR1 >>cut.parquet
  run -2 ids_of cut.parquet
  said cut.parquet "cannot read the Parquet rows"
}

@test "nested Parquet trains as its JSONL does, and once cached needs no library" {
  need_duckdb
  jq -nc 'range(12) | {messages: [{role: "user", content: ("q" * (. + 1))},
                                  {role: "assistant", content: ("é\n\"x\"" + ("x" * . // ""))}]}' >a.jsonl
  run_file "train = \"$CASES/parquet/chat.parquet\"; template = \"chatml\";"
  train whole 1 run.cfg data.seq_len=64 data.train=a.jsonl
  train run 1 run.cfg data.seq_len=64 --stop-at=1
  APT_TRAIN_DUCKDB=nowhere train run 1 run.cfg data.seq_len=64 --stop-at=2
  train run 1 run.cfg data.seq_len=64 data.train=a.jsonl
  same_bits run whole
}

@test "without libduckdb, Parquet says how to install it" {
  APT_TRAIN_DUCKDB=nowhere run -2 ids_of "$CASES/parquet/chat.parquet"
  said chat.parquet "conda-forge libduckdb"
  touch libduckdb.so
  APT_TRAIN_DUCKDB=$PWD run -2 ids_of "$CASES/parquet/chat.parquet"
  said chat.parquet "conda-forge libduckdb"
}

@test "folders, archives and tables in one object are named for what they are" {
  mkdir -p set/data saved
  documents | gzip >set/data/a.jsonl.gz
  touch set/README.md saved/{state,dataset_info}.json
  tar -czf a.jsonl.gz set
  tar -cf a.tar set
  echo 'version https://git-lfs.github.com/spec/v1 ' | tee a.u16 a.bin a.idx >a.parquet
  documents | jq -s '{version: 1, data: .}' >held.json
  echo '{"text": {"0": "a", "1": "b"}}' >pandas.json
  run_file ''
  while read -r file text; do
    run -2 train run 1 run.cfg "data.train=$file" </dev/null
    said "$file" "$text"
  done <<'END'
set set/**/*.jsonl.gz
saved load_from_disk
a.jsonl.gz a tar archive, compressed
a.tar a tar archive
a.u16 Git LFS
a.idx Git LFS
a.parquet Git LFS
held.json list under "data"
pandas.json orient="records"
END
  train run 1 run.cfg 'data.train=set/**/*.jsonl.gz'
}

@test "token files bring their tokenizer, and refuse another" {
  documents >a.jsonl
  run_file 'train = "ids*";'
  mkdir other more
  jq '.model.merges |= reverse' "$CASES/tokenizer/tokenizer.json" >other/tokenizer.json
  apt-train tokenize --tokenizer "$CASES/tokenizer" a.jsonl --to ids
  train named 1 run.cfg
  grep -v ^data run.cfg >bare.cfg
  train unnamed 1 bare.cfg data.train=ids data.seq_len=16
  same_bits unnamed named
  apt-train sample unnamed --prompt the --tokens 1
  train more 1 run.cfg 'data.add_tokens=["<new>"]'
  run -2 train refused 1 run.cfg data.tokenizer=other
  said ids.bin "$CASES/tokenizer" "data.tokenizer, other,"

  apt-train tokenize --tokenizer other a.jsonl --to foreign
  run -2 apt-train eval named -c bare.cfg -s data.seq_len=16 -s data.valid=foreign
  said foreign.bin "tokenizer other" "of the weights"
  run -2 train refused 1 bare.cfg data.seq_len=16 'data.train=["ids", "foreign"]'
  said foreign.bin "other token files"

  apt-train tokenize --tokenizer bytes a.jsonl --to bytes
  cp bytes.bin ids.bin
  cp bytes.idx ids.idx
  run -0 train stale 1 run.cfg data.tokenizer=bytes
  said warning ids.tokenizer "has changed"
}

# Two GB of text, in a few MB.
endless_text() {
  seq 200000 | zstd -q >part.zst
  head -c 32M /dev/zero | tr '\0' a | fold -w 60 | zstd -q >part2.zst
  for _ in $(seq 60); do cat part.zst part2.zst; done >"$1"
}

is_drafting() { compgen -G 'cache/*.partial/*.ids' >/dev/null; }
is_reading() { [ -n "$(find "/proc/$(rank_pids)/fd" -lname "*/$1" 2>/dev/null)" ]; }

# ends_with STATUS: the job in the background does.
ends_with() {
  local status=0
  wait $! || status=$?
  [ "$status" = "$1" ]
}

@test "a signal to one rank stops tokenizing, and leaves the cache clean" {
  endless_text a.txt.zst
  run_file 'train = "a.txt.zst";'
  train run 2 run.cfg 2>log &
  await is_drafting
  kill -USR1 "$(rank_pids | tail -1)"
  ends_with 75
  grep "stopped by a signal while tokenizing" log
  [ -z "$(find cache -mindepth 1 ! -name '*.stamp' ! -name .apt-train-uses ! -path '*-uses/lock')" ]
}

@test "signals are answered while an alphabet is learned, and while another job is waited for" {
  endless_text a.txt.zst
  documents >a.jsonl
  run_file 'train = "a.jsonl";'
  train chars 1 run.cfg data.train=a.txt.zst data.tokenizer=chars 2>log &
  await is_reading a.txt.zst
  kill -INT "$(rank_pids)"
  ends_with 3
  [ ! -e cache ]

  train first 1 run.cfg
  entry=$(echo cache/*.ids)
  rm "$entry"
  mkdir "${entry%.ids}.partial"
  exec 8>"${entry%.ids}.partial/lock"
  flock 8
  train second 1 run.cfg 2>log 8>&- &
  await grep -q "waiting for another job" log
  kill -TERM "$(rank_pids)"
  ends_with 75
}

@test "tokenize keeps a second command off its output, and a signal leaves the old one" {
  endless_text a.txt.zst
  documents >a.jsonl
  apt-train tokenize --tokenizer bytes a.jsonl --to out/ids
  cp -r out before
  on 1 apt-train tokenize --tokenizer "$CASES/tokenizer" "$PWD/a.txt.zst" --to out/ids &
  await compgen -G 'out/.*.partial/*/ids.idx'
  run -2 apt-train tokenize --tokenizer bytes a.jsonl --to out/ids.idx
  said "another command"
  kill -TERM "$(rank_pids)"
  ends_with 75
  diff -r before out
}

@test "Megatron's blend, and a prefix that lacks its ending or its index, are told how to be written" {
  local show=(apt-train preview -c "$CASES/gpt2/seeded.cfg" -s data.format=auto -s data.valid=)
  for blend in '0.7 web 0.3 code' '(0.7, "web", 0.3, "code")'; do
    run -2 "${show[@]}" -s "data.train=$blend"
    said "write a blend as" "weight = 0.7"
  done
  seq 200 >'1 a 2 b.txt'
  "${show[@]}" -s 'data.train=1 a 2 b.txt'
  touch web_text_document.{bin,idx} lone.bin
  run -2 "${show[@]}" -s data.train=web
  said "did you mean web_text_document?"
  run -2 "${show[@]}" -s data.train=lone
  said "lone.bin has no .idx beside it"
}
