#!/usr/bin/env bats
# Users' text stays text, on a terminal, in a log, in JSON and on the page.
load helpers

# An escape sequence, a second line, a C1 control, an override of direction, and a stray byte.
NASTY=$'a\e[2J\nZ\xc2\x9b\xe2\x80\xae\xff'
SHOWN='a\u001b[2J\nZ\u009b\u202e\xff'

# is_tame TEXT
is_tame() { ! LC_ALL=C grep -aqE $'\e|\xc2\x9b|\xe2\x80\xae|\xff|^Z' <<<"$1"; }

@test "an error is one line, whatever it quotes" {
  run -2 apt-train inspect "$NASTY"
  said "cannot read $SHOWN"
  [ "${#lines[@]}" = 1 ]
  run -2 apt-train "$NASTY"
  said "unknown command \"$SHOWN\""
  cp -R "$CASES/hf/gpt2" model
  jq '.model_type = "a\u001b[2J\nZ"' "$CASES/hf/gpt2/config.json" >model/config.json
  run -2 apt-train export model --to out
  said 'a\u001b[2J\nZ'
  is_tame "$output"
}

@test "a folder's name is tame in the log, in inspect, in JSON and on the page" {
  run -0 apt-train -v -c "$CASES/mlp/run.cfg" -o "$NASTY" -s train.steps=1
  said "folder: $SHOWN"
  is_tame "$output"
  run -0 apt-train inspect "$NASTY"
  said "$SHOWN/step-00000001: step 1"
  is_tame "$output"
  run -0 apt-train inspect "$NASTY" --json
  is_tame "$output"
  [ "$(jq -r .checkpoint <<<"$output")" = "${NASTY%$'\xff'}\\xff/step-00000001" ]
  run -0 apt-train report "$NASTY"
  [ "$output" = "$NASTY/report.html" ]
  grep -qF "$SHOWN" "$output"
  run -1 env LC_ALL=C grep -aE $'\e|\xc2\x9b|\xe2\x80\xae|\xff' "$output"
}

@test "a machine's name is tame in a plan" {
  sed '/^name *=/d' "$SOURCE/configs/clusters/h100.cfg" >"$NASTY.cfg"
  run -0 apt-train plan -n 2 -c "$CASES/mlp/run.cfg" -s "parallel.cluster=$NASTY.cfg"
  said "machine  $SHOWN"
  is_tame "$output"
  run -0 --separate-stderr apt-train plan -n 2 -c "$CASES/mlp/run.cfg" -s "parallel.cluster=$NASTY.cfg" --json
  is_tame "$output"
  [ "$(jq -r .machine <<<"$output")" = "${NASTY%$'\xff'}\\xff.cfg" ]
}

@test "sample escapes its text for a terminal, and gives a pipe the exact bytes" {
  export PROMPT=$'a\e[2J\n\tb\xc2\x9b'
  # shellcheck disable=SC2016
  local sample='apt-train sample "$CASES/hf/gpt2" --tokenizer bytes --prompt "$PROMPT" --tokens 1 2>/dev/null'
  run -0 bash -c "$sample"
  [[ $output == "$PROMPT"* ]]
  run -0 env TERM=dumb script -qec "$sample" /dev/null </dev/null
  [[ $output == 'a\u001b[2J'$'\r\n\t''b\u009b'* ]]
}
