#!/usr/bin/env bats
# preview, and what the summary says of the data.
load helpers
load chats

@test "preview marks a chat's answers, and no text passes for a mark or a control" {
  write_chats
  jq -cn '{messages: [{role: "user", content: "a\n  target |b\u001b[2J"}, {role: "assistant", content: "the tide"}]}' >chats.jsonl
  apt-train preview -c chats.cfg -s train.batch=1 | sed '1s/;.*//' >shown
  diff shown - <<'END'
step 1, sample 1 of 1: chats.jsonl, example 1
         |<|im_start|>user\n
         |a\n
         |  target |b\u001b[2J<|im_end|>\n
         |<|im_start|>assistant\n
  target |the tide<|im_end|>
END
}

@test "preview gives the samples that a step trains on, through phases and in a branch" {
  write_chats
  local mix=(data.train='({ path = "chats.jsonl"; }, { path = "all.jsonl"; weight = 0; })'
    data.phases='({ from = 3; weights = [1, 3]; })' optimizer.lr=1e-30 data.valid=)
  # The weights stay as they are, so a step's loss is that of its samples under eval.
  loss_of() {
    apt-train preview -c chats.cfg "${mix[@]/#/-s}" --json "$@" | jq -c '{input_ids, labels}' >step.jsonl
    apt-train eval -c chats.cfg -s data.valid=step.jsonl --json | jq -c '{loss: .valid_loss}'
  }
  train run 1 chats.cfg "${mix[@]}" checkpoint.every=2
  near .loss <(loss_of && loss_of --step 4) <(sed -n '1p;4p' run/metrics.jsonl)
  train branch 1 chats.cfg "${mix[@]}" train.batch=3 --from=run/step-00000002
  near .loss <(loss_of --step 4 -s train.batch=3 --from run/step-00000002) <(sed -n 2p branch/metrics.jsonl)
  run -2 apt-train preview -c chats.cfg --step 5
  said "--step" "ends with step 4"
  run -2 apt-train preview -c chats.cfg --step 2 --from run/step-00000002
  said "--step" "is of step 2"
}

@test "preview shows pairs, ids without a tokenizer, and tensors" {
  run -0 apt-train preview -c "$CASES/chat/dpo.cfg" -s train.batch=1
  said "pairs.jsonl, pair 1"
  [ "$(grep -A2 'chosen:' <<<"$output")" = $'  chosen:\n         |is\n  target | over tide<|im_end|>' ]
  said "target | wind over grey 12"
  write_bigrams
  run -0 apt-train preview -c bigrams.cfg -s data.train=ids.u16 -s data.shuffle=false -s train.batch=1 --step 2
  said "ids.u16, token 6; 6 tokens, of which 5 count"
  said "target |$(sed -n '7,11s/.*/[&]/p' ids.txt | tr -d '\n')"
  apt-train preview -c "$CASES/mlp/run.cfg" --json | jq -es 'all(.tensors | length == 2 and all(length > 0))'
}

@test "the summary has the examples' lengths and the tokens that count, and the hint suits chats" {
  write_chats
  apt-train tokenize --tokenizer "$CASES/chat/hf" chats.jsonl --labels >ids.jsonl
  run -0 train run 1 chats.cfg train.steps=1
  said "data:" "$(jq -rs 'map(.labels | length) | "12 examples of \(min) to \(max) tokens"' ids.jsonl)"
  said "loss:" "$(jq -rs '[.[].labels[]] | "counts \(map(select(. >= 0)) | length) of the data'\''s \(length) tokens"' ids.jsonl)"
  [[ ${lines[-1]} == *" sample $PWD/run --chat" ]]
}
