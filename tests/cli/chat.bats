#!/usr/bin/env bats
# Rows of each shape, from the run file to the loss. Unit tests have the templates.
# shellcheck disable=SC2154 # Bats sets output
load helpers

run_file() {
  cat >run.cfg <<END
model = { use = "llama"; vars = { vocab = "data_vocab"; width = 16; depth = 1; heads = 2; ffn = 16; }; };
data = { tokenizer = "$CASES/tokenizer"; seq_len = 64; $1 };
train = { steps = 2; batch = 3; };
optimizer = { lr = 0.01; };
END
}

rows() { jq -nc "range(6) | {q: \"q\\(.)\", a: (\"x\" * (. + 1))} | $1"; }
chats() { rows '{messages: [{role: "user", content: .q}, {role: "assistant", content: .a}]}'; }

@test "every shape of the same chats trains to the same bits" {
  run_file 'template = "chatml";'
  chats >messages.jsonl
  rows '{instruction: .q, input: null, output: .a}' >alpaca.jsonl
  rows '{conversations: [{from: "human", value: .q}, {from: "gpt", value: .a}]}' >sharegpt.jsonl
  rows '. + {text: "not this"}' >named.jsonl
  train messages 1 run.cfg data.train=messages.jsonl
  train alpaca 1 run.cfg data.train=alpaca.jsonl
  train sharegpt 1 run.cfg data.train=sharegpt.jsonl
  train named 1 run.cfg data.train=named.jsonl data.columns.instruction=q data.columns.output=a
  apt-train export messages --to hf
  apt-train tokenize --tokenizer hf messages.jsonl --labels >ids.jsonl
  jq -es '.[1].labels[-5:] == [-100, 120, 120, 276, -100]' ids.jsonl
  run_file ''
  train ids 1 run.cfg data.train=ids.jsonl
  for other in alpaca sharegpt named ids; do same_bits messages "$other"; done
}

@test "data.columns is refused where it would have no effect" {
  run_file 'train = "a.jsonl"; columns = { prompt = "q"; completion = "a"; };'
  rows . >a.jsonl
  run -2 train run 1 run.cfg data.columns.system=sytem
  said data.columns sytem "no row has"
  run -2 train run 1 run.cfg data.columns.promt=q
  said promt "did you mean prompt"
  run -2 train run 1 run.cfg data.field=q
  said data.columns data.field
  train run 1 run.cfg --stop-at=1
  run -2 train run 1 run.cfg data.columns.prompt=a data.columns.completion=q
  said data.train
}

@test "what is left out is counted and told, also from the cache" {
  run_file 'train = "a.jsonl"; template = "chatml";'
  chats | jq -c 'if .messages[0].content < "q2" then .messages[1].reasoning_content = "so" else . end' >a.jsonl
  chats | jq -c '.label = false' | sed -n 1p >>a.jsonl
  for folder in first second; do
    run -0 train "$folder" 1 run.cfg --quiet
    said "warning: a.jsonl: in 2 of 7 rows" reasoning_content
    said "warning: a.jsonl: in 1 of 7 rows" '"label" is false'
  done
  chats | jq -c '.label = false' >a.jsonl
  run -2 train none 1 run.cfg
  said "no row can be used" "6 of 6" label
}

@test "a text file that has its end token gets no second" {
  printf 'ab<|endoftext|>' >a.txt
  run -0 apt-train tokenize --tokenizer "$CASES/tokenizer" a.txt --to ids
  said "wrote 2 tokens"
  run -2 apt-train tokenize --tokenizer "$CASES/tokenizer" a.txt --labels
  said a.txt documents
}

@test "rows of input_ids need no tokenizer, and are given none" {
  jq -nc 'range(6) | {input_ids: [1, ., 7, 3]}' >ids.jsonl
  cat >run.cfg <<END
model = { use = "llama"; vars = { vocab = 400; width = 16; depth = 1; heads = 2; ffn = 16; }; };
data = { train = "ids.jsonl"; seq_len = 8; };
train = { steps = 2; batch = 3; };
optimizer = { lr = 0.01; };
END
  train whole 1 run.cfg
  train run 1 run.cfg --stop-at=1
  train run 2 run.cfg
  same_to_rounding run whole
  run -2 apt-train sample run --prompt a
  said "without a tokenizer"
  run -2 train sized 1 run.cfg model.vars.vocab=data_vocab
  said data_vocab "without a tokenizer"
  train loaded 1 run.cfg model.load=whole
  apt-train plan -n 1 -c run.cfg -s model.load=whole

  run -2 train small 1 run.cfg model.vars.vocab=7
  said ids.jsonl 7
  echo '{"prompt": "p", "completion": "x"}' >>ids.jsonl
  run -2 train mixed 1 run.cfg
  said ids.jsonl:7 data.tokenizer
}

@test "messages that pandas wrote as Python are refused, and not learned as text" {
  echo "prompt,completion
\"[{'role': 'user', 'content': 'q'}]\",\"[{'content': 'x', 'role': 'assistant'}]\"" >a.csv
  run -2 apt-train tokenize --tokenizer "$CASES/tokenizer" a.csv --labels
  said a.csv:2 json.dumps
}
