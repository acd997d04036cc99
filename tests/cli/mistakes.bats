#!/usr/bin/env bats
# What a first fine-tune gets wrong, and what it is then told.
load helpers
load chats

@test "another trainer's command, or a word without its option, leads to ours" {
  write_chats
  run -2 apt-train chat run
  said "sample PATH --chat"
  run -2 apt-train eval run valid.jsonl
  said "-s data.valid="
  run -2 apt-train sample run Hello
  said "a text follows --prompt"
  run -2 train run 1 chats.cfg model.use=org/name
  said "goes in model.load"
  run -2 train run 1 chats.cfg data.train=org/name
  said "cannot read org/name" hf://datasets/ORG/NAME/GLOB
}

@test "a path or a glob may start at the home folder" {
  write_chats
  mkdir 'my [home]' && cp chats.jsonl 'my [home]/own.jsonl' && ln -s "$CASES/chat/hf" 'my [home]/model'
  expected=$(apt-train preview -c chats.cfg --json | jq .input_ids)
  for name in own /own '*' '/*'; do
    HOME="$PWD/my [home]" apt-train preview -c chats.cfg --json -s model.load=~/model -s data.train=~/"$name".jsonl >rows
    prints "$expected" jq .input_ids rows
  done
}

@test "a folder that is named ~ is still found" {
  write_chats
  mkdir ./~ && cp chats.jsonl ./~/own.jsonl
  expected=$(apt-train preview -c chats.cfg --json | jq .input_ids)
  HOME=/nonexistent apt-train preview -c chats.cfg --json -s data.train=~/own.jsonl >rows
  prints "$expected" jq .input_ids rows
}

@test "rows in a file that is named as text get a warning, unless that is meant" {
  write_chats
  cp chats.jsonl chats.jsonl.txt
  run -0 apt-train preview -c chats.cfg -s data.train=chats.jsonl.txt
  said "warning: chats.jsonl.txt looks like JSON"
  run -0 apt-train preview -c chats.cfg -s data.train=chats.jsonl.txt -s data.format=text
  [[ $output != *warning:* ]]
}

@test "a short run counts in the singular, and says what it lacks and what is scored" {
  write_chats
  run -2 train run 1 chats.cfg data.holdout=0.01
  said "gives 0 rows for validation; add rows"
  run -0 train run 1 chats.cfg train.steps=1 train.batch=12 optimizer.schedule=cosine data.holdout=0.1
  said "1 step of 12 samples" "peak rate 0.05, cosine decay"
  run -2 apt-train sample run/best --chat
  said "there is no run/best" "checkpoint.best = true"
  run -0 apt-train eval run -s model.load="$CASES/chat/hf"
  said "note: PATH is scored, and not model.load"
  said "data:   1 example of"
  run -0 apt-train eval run -s "model={load=\"$CASES/chat/hf\";}"
  said "note: PATH is scored, and not model.load"
}

@test "a chat model that adds nothing to a plain prompt points to --chat" {
  cp -r "$CASES/chat/hf" silent
  run -0 apt-train sample silent --prompt Hello --tokens 3 --temperature 0
  [[ $output != *note:* ]]
  jq -n '{eos_token_id: [range(330)]}' >silent/generation_config.json
  run -0 apt-train sample silent --prompt Hello
  said "note: the model ended the text at once" --chat
}

@test "PEFT's names for layers lead to ours" {
  write_chats
  run -2 train run 1 chats.cfg lora.rank=2 'lora.layers=["block.*.attn.q", "o_proj"]'
  said '"o_proj" matches no linear layer' "PEFT's name for \"block.*.attn.out\""
  run -2 train run 1 hf/run.cfg lora.rank=2 lora.layers=c_attn model.load="$CASES/hf/gpt2"
  said '"block.*.attn.q", "block.*.attn.k", "block.*.attn.v"'
  run -2 train run 1 chats.cfg lora.rank=2 lora.layers=all-linear
  said "leave the key out"
}

@test "a run that starts beside a checkpoint of Megatron's says that it does not resume that" {
  mkdir -p run/iter_0000100 && echo 100 >run/latest_checkpointed_iteration.txt
  run -0 train run 1 mlp/run.cfg --stop-at=1
  said "warning: this run does not resume the Megatron-LM checkpoint" model.load
  run -0 train run 1 mlp/run.cfg --stop-at=2
  [[ $output != *Megatron* && -d run/iter_0000100 ]]
}
