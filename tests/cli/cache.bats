#!/usr/bin/env bats
# apt-train cache.
load helpers

# fill NAME...: an entry for each of these texts.
fill() {
  local name
  cat >run.cfg <<END
model = { use = "llama"; vars = { vocab = "data_vocab"; width = 8; depth = 1; heads = 1; ffn = 8; }; };
data = { tokenizer = "$CASES/tokenizer"; seq_len = 4; };
train = { steps = 1; batch = 1; }; optimizer = { lr = 0.01; };
END
  for name in "$@"; do
    printf "$name%.0s" {1..20} >"$name.txt"
    train run 1 run.cfg data.train="$name.txt" --fresh
  done
}

# sources [OPTION]...: the files of the entries that are left.
sources() { apt-train cache --json "$@" | jq -r '[.entries[].source | sub(".*/"; "")] | sort | join(" ")'; }

@test "entries are listed by their sources, and pruned by their last use" {
  fill x y z
  run -0 apt-train cache
  said "$(pwd -P)/y.txt, with" "cases/tokenizer" " 21 "
  said "cache has 3 entries"
  apt-train cache --json | jq -e --argjson bytes "$(cat cache/*.ids | wc -c)" '.bytes == $bytes
    and all(.entries[]; .tokens == 21 and (.in_use | not) and (now - .last_used | fabs) < 600)'
  find cache -type f -exec touch -d '10 days ago' {} +
  fill y
  prints "x.txt y.txt z.txt" sources --prune --older-than 11d
  prints y.txt sources --prune --older-than 9d
  run -0 apt-train cache --prune
  said "removed 1 entry"
  prints cache/.apt-train-uses/lock find cache -type f
  run -2 apt-train cache --prune --older-than 30
  said "such as 30d"
  run -2 apt-train cache --older-than 30d
  said "add --prune"
}

@test "a running job keeps its entries, though it has too few descriptors to hold them" {
  fill x
  for n in {1..30}; do echo "text $n" >"part-$n.txt"; done
  (ulimit -n 64 && train busy 1 run.cfg 'data.train=part-*.txt' train.steps=100000000) 3>&- &
  await has_rows busy 1
  apt-train cache --prune --json |
    jq -e '(.entries | length == 30 and all(.in_use)) and (.removed | length == 1)'
  kill -KILL "$(rank_pids)"
  wait $! || true
  apt-train cache --prune --json | jq -e '.entries == [] and (.removed | length == 30)'
}

@test "what a crash left goes, and nothing that is not ours" {
  fill x
  entry=$(echo cache/*.ids)
  cp "$entry" copy.ids
  key() { printf "cache/%032d" "$1"; }
  mkdir "$(key 1).partial" "$(key 2).partial" "$(key 3).partial" elsewhere
  touch "$(key 1).partial"/{lock,host-1.ids} "$(key 3).partial/thesis.tex" elsewhere/a.ids
  head -c 30 "$entry" >"$(key 4).ids"
  ln -s "$(printf %032d 0)" "$(key 5).stamp"
  echo "somebody's ids" >"$(key 6).ids"
  ln -s ../copy.ids "$(key 7).ids"
  ln -s ../elsewhere "$(key 8).partial"
  ln -s ../copy.ids "$(key 9).stamp"
  cp "$entry" cache/kept.ids
  exec 8>"$(key 2).partial/lock"
  flock 8
  run -0 apt-train cache --prune
  said "1.partial (unfinished)"
  said "4.ids (damaged"
  said "removed 3 entries"
  said "has 1 entry" "1 in use"
  exec 8>&-
  apt-train cache --prune
  [ "$(echo cache/*)" = "$(key 3).partial $(key 6).ids $(key 7).ids $(key 8).partial $(key 9).stamp cache/kept.ids" ]
  ls copy.ids elsewhere/a.ids "$(key 3).partial/thesis.tex"
}
