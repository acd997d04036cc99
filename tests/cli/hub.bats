#!/usr/bin/env bats
# Hub ids and hf:// paths, wherever they may stand. hub_faults.bats has what goes wrong.
load helpers
load hub

@test "an id gives what its folder gives, from only the files that are needed, and once" {
  touch "$HUB/org/chat/$OLD"/{README.md,pytorch_model.bin,consolidated.safetensors,vocab.json}
  prints "$(greedy "$CASES/chat/hf" --chat)" greedy org/chat --chat
  [ "$(fetched)" = "chat_template.jinja config.json generation_config.json model.safetensors tokenizer.json tokenizer_config.json" ]
  printf %s "$OLD" | cmp - "$CHAT/refs/main"
  [ "$(readlink "$CHAT/snapshots/$OLD/model.safetensors")" = "../../blobs/$(sha256sum <"$CASES/chat/hf/model.safetensors" | cut -c-64)" ]
  apt-train export org/chat --to out
  [ "$(wc -l <"$HUB/log")" = 1 ]
  prints "$(greedy out)" greedy "org/chat@$OLD"
  [ "$(wc -l <"$HUB/log")" = 1 ]
}

@test "shards, tags, tokenizers and checkpoints come by id" {
  publish org/shards "$OLD" "$CASES"/hf/llama/*
  mkdir -p "$HUB/org/shards/refs/refs/pr" && mv "$HUB/org/shards/refs/main" "$HUB/org/shards/refs/refs/pr/1"
  score() { apt-train eval -q -c "$CASES/hf/run.cfg" "$@"; }
  prints "$(score "$CASES/hf/llama")" score org/shards@refs/pr/1
  [ "$(fetched)" = "$(echo {,generation_}config.json model-0000{1,2,3}-of-00003.safetensors model.safetensors.index.json)" ]
  ids() { apt-train tokenize --ids "$@"; }
  publish datasets/org/text "$OLD" "$CASES/mix/a.txt"
  prints "$(ids --tokenizer "$CASES/chat/hf" "$CASES/mix/a.txt")" ids --tokenizer org/chat hf://datasets/org/text/a.txt
  [ "$(fetched)" = "a.txt chat_template.jinja tokenizer.json tokenizer_config.json" ]
  run -2 apt-train inspect org/chat
  said "this is a Hugging Face folder"
  [ "$(fetched)" = config.json ]
  train whole 1 hf/run.cfg checkpoint.every=2
  publish org/saved "$OLD" whole/step-00000002/*
  apt-train inspect org/saved --json | jq -e '.step == 2'
  train branch 1 hf/run.cfg --from=org/saved
  agree <(tail -n 1 branch/metrics.jsonl) <(tail -n 1 whole/metrics.jsonl) 0 0
}

@test "a run records its commits, and resumes on them after the branches move, and offline" {
  write_run
  train whole 1 run.cfg "${LOCAL[@]}"
  train run 2 run.cfg --stop-at=1
  jq -e --arg c "$OLD" '.summary.hub == "org/chat@\($c), datasets/org/text@\($c)"' run/run.json
  move_on
  apt-train download -c run.cfg
  [ "$(cat "$CHAT/refs/main")" = "$NEW" ]
  : >"$HUB/log"
  train run 1 run.cfg --stop-at=2
  HF_HUB_OFFLINE=1 train run 1 run.cfg --stop-at=3
  [ ! -s "$HUB/log" ]
  run -2 train run 1 run.cfg model.load="org/chat@$NEW"
  said "other settings: model.load (other contents)"
  rm -r home
  train run 1 run.cfg
  [ "$(fetched)" = "a.txt b.txt" ]
  same_to_rounding run whole
  apt-train eval run -c run.cfg --json | jq -e --slurpfile rows whole/metrics.jsonl '(.valid_loss - $rows[-1].valid_loss | fabs) < 1e-5'
  train run 1 run.cfg --fresh
  differ run/metrics.jsonl whole/metrics.jsonl
}

@test "a run whose model.load was a path resumes without it, and asks no hub" {
  write_run
  mkdir org && cp -r "$CASES/chat/hf" org/chat
  train run 1 run.cfg "${LOCAL[1]}" --stop-at=2
  rm -r org
  train run 1 run.cfg "${LOCAL[1]}"
  [ ! -e "$HUB/log" ]
}

@test "an adapter finds its base on the hub, at the commit that it was trained on" {
  write_run
  train run 1 run.cfg lora.rank=2 optimizer.lr=2 --stop-at=2
  move_on
  rm -r home
  HF_HOME=$PWD/elsewhere train run 2 run.cfg lora.rank=2 optimizer.lr=2
  train whole 1 run.cfg lora.rank=2 optimizer.lr=2 "${LOCAL[@]}"
  same_to_rounding run whole
  rm -r elsewhere
  apt-train export run --format peft --to adapter
  jq -e --arg c "$OLD" '.base_model_name_or_path == "org/chat" and .revision == $c' adapter/adapter_config.json
  publish org/adapter "$OLD" adapter/*
  rm -r home
  score() { apt-train eval -q -c run.cfg -s "${LOCAL[1]}" "$@"; }
  expected=$(score whole --base "$CASES/chat/hf" | cut -c-16)
  [[ $(score org/adapter) == "$expected"* ]]
  [[ $(score -s lora.load=org/adapter -s model.load="org/chat@$OLD") == "$expected"* ]]
  [[ $(score adapter --base org/chat) == valid* && $(score adapter --base org/chat) != "$expected"* ]]
  HF_HOME=$PWD/empty HF_HUB_OFFLINE=1 run -2 greedy run
  said "needs its base" "org/chat@$OLD" "apt-train download"
}

@test "DPO scores new pairs with the commit that it started from" {
  write_run
  dpo() { train "$1" 1 chat/dpo.cfg train.steps=2 "${@:2}"; }
  dpo whole --stop-at=1
  dpo whole train.steps=4 --amend
  dpo run model.load=org/chat --stop-at=1
  move_on
  rm -r home
  dpo run model.load=org/chat train.steps=4 --amend
  has_chat_weights
  same_bits run whole
}

@test "plan fetches only config.json, and no data" {
  write_run
  publish datasets/org/rows "$OLD" "$CASES/chat/pairs.jsonl"
  sizes() { apt-train plan -c run.cfg -n 2 --json "$@" | jq -ec '[.ranks[] | .parameter_bytes, .activation_bytes | numbers] | select(length == 4)'; }
  prints "$(sizes -s "${LOCAL[0]}" -s "${LOCAL[1]}")" sizes
  write_examples
  sizes -s data.train=rows.jsonl
  run -0 apt-train plan -c run.cfg -n 2 -s data.train='hf://datasets/org/rows/*.jsonl'
  said "is not in the cache, and is not read for a plan"
  [ "$(fetched)" = config.json ]
}

@test "a glob takes all its files, even equal ones, odd names and those past the first thousand" {
  mkdir -p 'set/deep/a b' set/many set/.hidden
  echo one >'set/deep/a b/x#?%.txt' && echo one >set/deep/y.txt && echo two >set/zz.txt
  touch set/.hidden/no.txt set/many/{1..1100}.md
  publish datasets/org/text "$OLD" set/.
  ids() { apt-train tokenize --ids --tokenizer bytes "$@"; }
  prints "$(ids set/deep/*/*.txt set/deep/*.txt set/*.txt)" ids 'hf://datasets/org/text/**/*.txt'
  prints "$(ids set/zz.txt)" ids "hf://datasets/org/text@$OLD/*.txt"
  run -2 ids 'hf://datasets/org/text/*.csv'
  said "none of its files matches" deep/y.txt
  run -2 ids hf://org/text/zz.txt
  said "write hf://datasets/ORG/NAME/GLOB"
}

@test "Megatron's files come with their index and tokenizer, and a mix keeps its names" {
  write_run
  apt-train tokenize --tokenizer "$CASES/chat/hf" "$CASES/mix/a.txt" --to ids
  publish datasets/org/ids "$OLD" ids.*
  mix() { echo "data.train=({ path = \"$1\"; }, { path = \"$2\"; weight = 2; })"; }
  train run 1 run.cfg "$(mix hf://datasets/org/ids/ids.bin hf://datasets/org/text/b.txt)"
  [[ $(fetched) == *"ids.bin ids.idx ids.tokenizer"* ]]
  train whole 1 run.cfg "$(mix ids.bin "$CASES/mix/b.txt")"
  same_bits run whole
  apt-train inspect run --json | jq -e '.sources[1].name == "hf://datasets/org/text/b.txt"'
}

@test "one rank downloads for each cache, however long the others wait" {
  write_run
  fault 'store:GET:*safetensors pause 1000'
  (await has_draft 1000 && sleep 4 && touch "$HUB/go") 3>&- &
  train shared 3 run.cfg train.timeout=3
  [ "$(fetched | tr ' ' '\n' | uniq -c | awk '{ print $1 }' | sort -u)" = 1 ]
  cat >own-cache <<'END'
#!/bin/sh
HF_HUB_CACHE=cache-${OMPI_COMM_WORLD_RANK:-$PMI_RANK} exec apt-train "$@"
END
  chmod +x own-cache
  PROGRAM=./own-cache train apart 3 run.cfg
  [ "$(grep -c /api/ "$HUB/log")" = 2 ]
  same_bits apart shared
  rm -r cache-2
  HF_HUB_OFFLINE=1 PROGRAM=./own-cache run -2 train lacking 3 run.cfg
  said "rank 2 does not share rank 0's cache" "apt-train download 'org/chat@$OLD'"
}

@test "the cache is where Python's clients have it, and theirs serves offline" {
  mkdir org
  HF_HUB_CACHE=first apt-train download org/chat
  HF_HOME='' XDG_CACHE_HOME=second apt-train download org/chat
  HF_HOME='' XDG_CACHE_HOME='' HOME=third apt-train download org/chat
  ls {first,second/huggingface/hub,third/.cache/huggingface/hub}/models--org--chat/refs/main
  write_run
  rmdir org
  apt-train download -c run.cfg
  rm -r home/hub/*/apt-train
  HF_HUB_OFFLINE=true run -0 train run 1 run.cfg
  said "warning: hf://datasets/org/text/*.txt stands for the 2 files that the cache has"
  mkdir home/hub/datasets--org--text/trees
  echo '{"files": {"a.txt": {}, "b.txt": {}, "c.txt": {}}}' >"home/hub/datasets--org--text/trees/$OLD.json"
  HF_HUB_OFFLINE=1 run -2 train lacking 1 run.cfg
  said "lacks all or part of it"
}

@test "a mistyped path is still told as one" {
  mkdir -p runs/gpt
  run -2 greedy runs/gtp
  said "cannot read runs/gtp: No such file"
  run -2 greedy weights/model.safetensors
  said "cannot read weights/model.safetensors: No such file"
  [ ! -e "$HUB/log" ]
  run -2 greedy rnus/gpt
  said "did you mean the path runs/gpt?" "no such repository"
  mkdir org
  run -2 greedy org/chat
  said "cannot read org/chat" hf://ORG/NAME
  greedy hf://org/chat
}
