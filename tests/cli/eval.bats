#!/usr/bin/env bats
# eval without a run file, row by row, and on multiple choice.
load helpers
load chats

HF=$CASES/chat/hf

# write_questions: questions.jsonl; and answers.jsonl, which has each choice as a tokenized example.
# No token of this tokenizer reaches across a space, so prompt and choice may be tokenized apart.
write_questions() {
  jq -c '{prompt, choices: [.chosen[1:], .rejected[1:], "naïve café ☕"], answer: (.prompt | length % 3)}' \
    "$CASES/chat/valid-pairs.jsonl" >questions.jsonl
  jq -c '{prompt, completion: (" " + .choices[])}' questions.jsonl >completions.jsonl
  apt-train tokenize --tokenizer "$HF" completions.jsonl --labels | jq -c 'map_values(.[:-1])' >answers.jsonl
}

@test "a run is scored without its run file, from anywhere, and a model without a batch size" {
  write_chats
  mkdir elsewhere
  train run 2 chats.cfg parallel.mp=2 data.valid= data.holdout=0.25 eval.samples=2 amp.dtype=bf16 amp.level=O2
  rm chats.cfg
  (cd elsewhere && apt-train eval ../run --json -s amp.level=O0 && apt-train eval ../run/step-00000004 --json) >scores
  jq -es --argjson want "$(jq 'select(.step == 4).valid_loss' run/metrics.jsonl)" \
    '.[0].valid_loss != .[1].valid_loss and all(.valid_loss / $want - 1 | fabs < 4e-3)' scores
  near .targets <(apt-train eval run -s data.valid=valid.jsonl --json) <(apt-train eval "$HF" -s data.valid=valid.jsonl --json)
  near .targets <(apt-train eval run -s 'data={valid="valid.jsonl";}' --json) <(apt-train eval run -s data.valid=valid.jsonl --json)
  near .valid_loss <(cd "$CASES/released" && apt-train eval tied --json) <(tail -n 1 "$CASES/released/tied/metrics.jsonl")
  near .valid_loss <(apt-train eval "$HF" -s data.valid=valid.jsonl --json) \
    <(apt-train eval "$HF" -s data.valid=valid.jsonl -s train.batch=2 -s data.seq_len=96 --json)
  run -2 apt-train eval "$HF"
  said "nothing to score on" "-s"
}

@test "each row has the log-probability that it has alone, under any layout" {
  write_chats
  sed -i '2a {"messages": []}' valid.jsonl
  apt-train eval -c chats.cfg --rows >rows
  jq -es 'map(.row) == [1, 2, 3, 4, 5, 6] and .[2].log_probability == null' rows
  sed -n 5p valid.jsonl >one.jsonl
  near '.log_probability // -.valid_loss * .targets' <(sed -n 5p rows) \
    <(apt-train eval -c chats.cfg -s data.valid=one.jsonl --json)
  for layout in "mp=2 pp=2" "cp=2 dp=2"; do
    read -ra degrees <<<"$layout"
    on 4 apt-train eval -c chats.cfg --rows "${degrees[@]/#/-sparallel.}" >shared
    near '.log_probability // empty' shared rows
  done
  apt-train eval -c chats.cfg --rows -s train.exact=true >exact
  near '.log_probability // empty' exact rows
  on 2 apt-train eval -c chats.cfg --rows -s train.exact=true -s parallel.mp=2 | diff - exact
}

@test "documents, pairs, streams and tensors have rows too" {
  jq -c '{text: .rejected}' "$CASES/chat/valid-pairs.jsonl" >documents.jsonl
  apt-train tokenize --tokenizer "$HF" documents.jsonl --ids | jq -c '{targets: (length + 1)}' >lengths
  near .targets <(apt-train eval "$HF" -s data.valid=documents.jsonl -s data.seq_len=8 --rows) lengths
  apt-train eval -c "$CASES/chat/dpo.cfg" --rows >pairs
  jq -c '{prompt, completion: (.chosen, .rejected)}' "$CASES/chat/valid-pairs.jsonl" >sides.jsonl
  near '.log_probability, (.rejected_log_probability // empty)' pairs <(apt-train eval "$HF" -s data.valid=sides.jsonl --rows)
  for name in gpt2 conv; do
    apt-train eval -c "$CASES/$name/run.cfg" --rows | jq -s '{valid_loss: (-(map(.log_probability) | add) / (map(.targets) | add))}' >total
    near .valid_loss total <(apt-train eval -c "$CASES/$name/run.cfg" --json)
  done
}

@test "multiple choice takes the likeliest choice, plain and by its length in characters" {
  write_questions
  apt-train eval "$HF" -s data.valid=answers.jsonl --rows >answers
  on 2 apt-train eval "$HF" -s data.valid=questions.jsonl -s parallel.mp=2 -s train.batch=4 --rows >rows
  near '(.log_probabilities // [.log_probability])[]' rows answers
  apt-train eval "$HF" -s 'data.valid={ quiz = "questions.jsonl"; text = "answers.jsonl"; }' --json >total
  jq -en --slurpfile rows rows --slurpfile asked questions.jsonl --slurpfile total total '
    def share(score): map(select([range(3) as $i | [.[0].log_probabilities[$i], .[1].choices[$i]] | score] as $all
      | ($all | index($all | max)) == .[1].answer)) | length / 7;
    [$rows, $asked] | transpose | [share(.[0]), share(.[0] / (.[1] | length))] as $want
    | $want[0] != $want[1] and ($total[0] | .questions == 7 and [."accuracy/quiz", .accuracy_by_length] == $want)'
  { echo Question,choices,answer && jq -r '[.prompt, (.choices | map(" " + .) | tojson), "\(.answer).0"] | @csv' questions.jsonl; } >questions.csv
  near '.log_probabilities[], .answer' rows <(apt-train eval "$HF" -s data.valid=questions.csv -s data.columns.prompt=Question --rows)
}

@test "multiple choice that cannot be scored is refused at its row, and training refuses it" {
  write_chats
  write_questions
  refused() {
    { sed 1q questions.jsonl && echo "$1"; } >bad.jsonl
    run -2 apt-train eval "$HF" -s data.valid=bad.jsonl
    said "bad.jsonl:2:" "$2"
  }
  refused '{"prompt": "a", "choices": ["b", "c"], "answer": 2}' "from 0 to 1"
  refused '{"prompt": "a", "choices": ["b", "c"], "answer": "B"}' "from 0 to 1"
  refused '{"prompt": "a", "choices": ["b", null], "answer": 0}' 'item 2 of "choices"'
  refused '{"text": "a"}' "not multiple choice"
  run -2 apt-train eval "$HF" -s 'data.valid=["questions.jsonl", "valid.jsonl"]'
  said "a set of its own"
  run -2 train run 1 chats.cfg data.valid=questions.jsonl
  said "questions.jsonl:1:" "only apt-train eval"
}

@test "multiple choice that a run's columns make completions of is told" {
  write_chats
  write_questions
  jq -c '{question: .prompt, answer: .chosen}' "$CASES/chat/pairs.jsonl" >sums.jsonl
  train run 1 chats.cfg train.steps=1 data.train=sums.jsonl data.valid= 'data.columns={ prompt = "question"; completion = "answer"; }'
  run -0 apt-train eval run -s data.valid=questions.jsonl
  said "warning: questions.jsonl" "not scored as multiple choice" "-s data.columns={}"
  run -0 apt-train eval run -s data.valid=questions.jsonl -s 'data.columns={}'
  said "on 7 questions"
  [[ $output != *warning* ]]
}
