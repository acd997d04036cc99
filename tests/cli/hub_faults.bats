#!/usr/bin/env bats
# A hub that is slow, broken, closed or hostile. Its large files come from a second port, the store.
load helpers
load hub

ranges() { awk '$1 == "store" { print $4 }' "$HUB/log" | xargs; }

@test "a download that breaks off goes on from there, also if the server starts again" {
  fault 'store:* cut 1000' 'store:* cut 2000'
  run -0 apt-train download org/chat
  [ "$(ranges)" = "- bytes=1000- bytes=3000-" ]
  has_chat_weights
  rm -r home
  fault 'store:* cut 1000' 'store:* whole' 'hub:GET:/api/* cut 20'
  apt-train download org/chat
  has_chat_weights
  rm -r home "$HUB/log"
  fault 'store:* pause 1000' 'store:* status 416'
  HF_HUB_DOWNLOAD_TIMEOUT=1 apt-train download org/chat
  [ "$(ranges)" = "- bytes=1000- -" ]
  has_chat_weights
}

@test "a job that is stopped or killed leaves what it had for the next" {
  write_run
  fault 'store:* pause 1000' 'store:* pause 2000'
  apt-train -c run.cfg -o "$PWD/run" 2>said 3>&- &
  await has_draft 1000
  kill -TERM $!
  wait $! || [ $? = 75 ]
  grep "stopped by a signal while downloading" said
  apt-train download org/chat 3>&- &
  await has_draft 3000
  kill -KILL $!
  wait $! || true
  HF_HUB_OFFLINE=1 run -2 greedy "org/chat@$OLD"
  said "lacks all or part of it"
  apt-train download org/chat
  [ "$(ranges)" = "- bytes=1000- bytes=3000-" ]
  has_chat_weights
  [ -z "$(find home -name '*.incomplete')" ]
}

@test "a second job waits for the first, and without locks both still get the file" {
  fault 'store:* pause 1000'
  apt-train download org/chat 3>&- &
  first=$!
  await has_draft 1000
  apt-train download org/chat 2>said 3>&- &
  second=$!
  await grep -q "waiting for another job" said
  rm -r home/hub/.locks
  apt-train download org/chat
  touch "$HUB/go"
  wait "$first"
  wait "$second"
  [ "$(ranges)" = "- bytes=1000-" ]
  has_chat_weights
}

@test "a file with a wrong checksum or size is never kept" {
  fault 'hub:GET:*/config.json flip' 'hub:GET:*/config.json flip'
  run -2 greedy org/chat
  said "config.json came with the wrong checksum"
  [ -z "$(ls "$CHAT/blobs")" ]
  fault 'store:* flip' 'store:* flip'
  run -2 greedy org/chat
  said "model.safetensors came with the wrong checksum"
  fault 'store:* longer'
  run -2 greedy org/chat
  said "sends more of model.safetensors"
  [ ! -e "$CHAT/snapshots/$OLD/model.safetensors" ]
  [ ! -e "$CHAT/refs/main" ]
  rm -f "$CHAT"/blobs/*.incomplete
  echo wrong >"$CHAT/blobs/$(sha256sum <"$CASES/chat/hf/model.safetensors" | cut -c-64).incomplete"
  greedy org/chat
  has_chat_weights
}

@test "retries wait as long as the server asks, and end" {
  fault 'hub:GET:/api/* status 429|Retry-After: 2' 'hub:HEAD:* status 429|RateLimit: "api";r=0;t=1' \
    'store:* status 503|Retry-After: Thu, 01 Jan 2015 00:00:00 GMT' 'store:* status 500'
  SECONDS=0
  run -0 apt-train download org/chat
  [ "$SECONDS" -ge 5 ]
  [ "$(sed -n 's/.* answers \(...\); trying again in /\1 /p' <<<"$output" | xargs)" = "429 2 s 429 2 s 503 0 s 500 1 s" ]
  rm -r home
  fault 'hub:* status 429|Retry-After: 7200'
  run -2 greedy org/chat
  said "asks for a pause of 2h" "try again"
  for _ in {1..7}; do fault 'hub:* status 503|Retry-After: 0'; done
  run -2 greedy org/chat
  said "cannot get org/chat" "answers 503"
  [ "$(wc -l <"$HUB/faults")" = 1 ]
}

@test "a repository that is missing, gated or of no use says the way on, before any weights come" {
  run -2 greedy org/none
  said "no such repository; check the name, or if it is private, set HF_TOKEN"
  run -2 greedy org/chat@none
  said "no such revision"
  echo hf_right >"$HUB/org/chat/gated"
  run -2 greedy org/chat
  said "it is gated; accept its terms" "set HF_TOKEN"
  HF_TOKEN=hf_wrong run -2 greedy org/chat
  said "it is gated" "the token in HF_TOKEN"
  touch pytorch_model.bin
  publish org/pickle "$OLD" "$CASES/chat/hf/config.json" pytorch_model.bin
  run -2 greedy org/pickle
  said "pytorch_model.bin is a PyTorch pickle"
  echo '{"model_type": "unheard"}' >config.json
  publish org/odd "$OLD" config.json "$CASES/chat/hf/model.safetensors"
  run -2 greedy org/odd
  said config.json unheard
  [ -z "$(ranges)" ]
}

@test "without the hub the cache serves, and else the message says how to fill it" {
  HF_HUB_OFFLINE=1 run -2 greedy org/chat
  said "HF_HUB_OFFLINE is set" "apt-train download 'org/chat'"
  [ ! -e "$HUB/log" ]
  expected=$(greedy org/chat)
  write_run
  move_on
  apt-train plan -c run.cfg -n 1
  stop_server
  run -0 greedy org/chat
  said "warning: using commit $OLD of org/chat, from the cache" "no answer from 127.0.0.1"
  prints "$expected" greedy org/chat
  run -2 greedy org/other
  said "no answer from 127.0.0.1" HF_ENDPOINT "apt-train download 'org/other'"
}

@test "the token goes to the hub alone, and into no message or file" {
  write_run
  echo hf_secret >"$HUB/org/chat/gated"
  mkdir home && printf '\xef\xbb\xbfhf_secret\r\n' >home/token
  fault 'hub:GET:/api/* status 503|Retry-After: 0|X-Error-Message: no hf_secret now' 'store:* status 500|Retry-After: 0'
  apt-train -v -c run.cfg -o run >said 2>&1
  apt-train report run
  grep -F "no ********* now" said
  run -1 grep -rE 'hf_secret|signed' said run tokens home/hub
  [ "$(cut -d' ' -f1,5- "$HUB/log" | sort -u | xargs)" = "hub Bearer hf_secret store -" ]
  : >"$HUB/log"
  HF_HUB_DISABLE_IMPLICIT_TOKEN=1 run -2 greedy org/other
  [ "$(cut -d' ' -f1,5- "$HUB/log" | sort -u | xargs)" = "hub -" ]
  fault 'hub:* status 401|X-Error-Message: Invalid credentials in Authorization header'
  run -2 greedy org/other
  said "does not accept the token in $PWD/home/token"
  HF_TOKEN=$'hf_secret\nX-More: 1' run -2 greedy org/other
  said "HF_TOKEN holds more than a token"
  [[ $output != *hf_secret* ]]
}

@test "no name from the server leaves the cache, and no text reaches the terminal raw" {
  # refused TEXT FAULT
  refused() {
    fault "$2"
    run -2 apt-train download 'hf://datasets/org/text/**'
    said "$1"
    [[ $output != *$'\e'* ]]
  }
  list() { echo "hub:GET:/api/* body {\"sha\": \"$1\", \"siblings\": [{\"rfilename\": \"$2\"}]}"; }
  write_run
  for name in ../../../../../escaped "$PWD/escaped" 'a/../../../../../../escaped\u001b[2J' ''; do
    refused "leads out of its folder" "$(list "$OLD" "$name")"
  done
  refused "no commit" "$(list ../../../../escaped a.txt)"
  refused "no list of files" 'hub:GET:/api/* body <html>'
  refused "no sound ETag" 'hub:HEAD:* status 200|ETag: "../../../../escaped"'
  refused "of another commit" "hub:HEAD:* status 200|ETag: \"abc\"|X-Repo-Commit: $NEW"
  refused "not https://" "hub:GET:*.txt status 302|Location: file://$PWD/run.cfg"
  refused 'closed\u001b[2J' $'hub:* status 403|X-Error-Message: closed\e[2J'
  for _ in {1..10}; do fault 'hub:* status 302|Location: /again'; done
  refused "redirects over 10 times" 'hub:* status 302|Location: /again'
  echo '{"weight_map": {"a": "../../../../../escaped"}}' >model.safetensors.index.json
  publish org/index "$OLD" "$CASES/chat/hf/config.json" model.safetensors.index.json
  run -2 greedy org/index
  said 'it lacks "../../../../../escaped"'
  run -2 greedy hf://org/chat@../../../../escaped
  said "names no model on the hub"
  [ -z "$(find . -name 'escaped*')" ]
}

@test "a long download shows its progress, and one that cannot fit is refused" {
  fault 'store:* pause 1000' 'store:* pause 1000'
  HF_HUB_DOWNLOAD_TIMEOUT=1 apt-train download org/chat 2>said 3>&- &
  await grep -qE '^downloading .* of .*/s .* left$' said
  touch "$HUB/go"
  wait $!
  grep "^downloaded .* of org/chat" said
  rm -r home
  fault 'hub:HEAD:* status 200|ETag: "abc"|X-Linked-Size: 8000000000000'
  [ "$(df --output=avail -k . | tail -n 1)" -lt 7000000000 ] || return 0
  run -2 greedy org/chat
  said "it takes 7." "set HF_HUB_CACHE"
}
