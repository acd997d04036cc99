# Starts tests/hub/server.py for each test, with the chat case as org/chat, and an empty cache.

OLD=$(printf '1%.0s' {1..40}) NEW=$(printf '2%.0s' {1..40})
export OLD NEW

setup() {
  export APT_TRAIN_CACHE=$BATS_TEST_TMPDIR/tokens HF_HOME=$BATS_TEST_TMPDIR/home no_proxy='*'
  export HUB=$BATS_TEST_TMPDIR/served CHAT=$BATS_TEST_TMPDIR/home/hub/models--org--chat
  cd "$BATS_TEST_TMPDIR" || return
  publish org/chat "$OLD" "$CASES"/chat/hf/*
  python3 "$SOURCE/tests/hub/server.py" "$HUB" >address 3>&- &
  server=$!
  await test -s address
  HF_ENDPOINT=$(cat address)
  export HF_ENDPOINT
  unset HF_HUB_OFFLINE TRANSFORMERS_OFFLINE
}

teardown() {
  pkill -KILL -f "apt-train .*$BATS_TEST_TMPDIR/" || true
  kill "$server" 2>/dev/null || true
}

stop_server() {
  kill "$server"
  wait "$server" || true
}

# publish REPOSITORY COMMIT FILE...: main moves there.
publish() {
  mkdir -p "$HUB/$1/$2" "$HUB/$1/refs"
  cp -r "${@:3}" "$HUB/$1/$2"
  echo "$2" >"$HUB/$1/refs/main"
}

# fault LINE...: as server.py describes them.
fault() { printf '%s\n' "$@" >>"$HUB/faults"; }

# fetched: the names of the files that the hub was asked for since the last call, on one line.
fetched() {
  awk '$1 == "hub" && $2 == "GET" && sub(".*/resolve/[^/]*/", "", $3) { print $3 }' "$HUB/log" |
    LC_ALL=C sort | xargs
  : >"$HUB/log"
}

# has_draft BYTES: an unfinished file of that size is in a cache.
has_draft() { [ -n "$(find . -name '*.incomplete' -size "$1c")" ]; }

greedy() { apt-train sample "$@" --temperature 0 --prompt the --tokens 12; }

has_chat_weights() { cmp "$CASES/chat/hf/model.safetensors" "$CHAT/snapshots/$OLD/model.safetensors"; }

# write_run: run.cfg, which tunes org/chat on the data set org/text.
write_run() {
  publish datasets/org/text "$OLD" "$CASES"/mix/{a,b}.txt
  cat >run.cfg <<'END'
model = { load = "org/chat"; };
data = { train = "hf://datasets/org/text/*.txt"; holdout = 0.1; seq_len = 16; };
train = { steps = 4; batch = 4; };
optimizer = { type = "sgd"; lr = 0.02; };
END
  LOCAL=(model.load="$CASES/chat/hf" data.train="$HUB/datasets/org/text/$OLD/*.txt")
  export LOCAL
}

# move_on: both repositories get a commit with other contents.
move_on() {
  apt-train -q -c run.cfg -o other -s "${LOCAL[0]}" -s "${LOCAL[1]}"
  apt-train -q export other --to changed
  publish org/chat "$NEW" changed/*
  publish datasets/org/text "$NEW" "$CASES"/mix/{a,b,c}.txt
}
