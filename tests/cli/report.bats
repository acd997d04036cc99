#!/usr/bin/env bats
# What a person sees of a run: the log, the terminal, and the page.
load helpers

# at_terminal COLUMNS COMMAND: all that the command sends to a terminal of its own.
at_terminal() {
  TERM=xterm LC_ALL=C SHELL=/bin/sh ASAN_OPTIONS=detect_leaks=0 \
    script -qec "stty cols $1; $2" /dev/null </dev/null
}

# view PAGE [AXIS [SCALE]]: the page without the charts' other views.
view() { sed "/<svg class='by-${2:-step} [^']*${3:-fitted}/,/<\\/svg>/b; /<svg/,/<\\/svg>/d" "$1"; }

# The bars that a terminal got, without colours.
bars() { tr '\r' '\n' <"$1" | sed 's/\x1b\[[0-9]*m//g' | sed -n 's/^\(step .*\)\x1b\[K$/\1/p'; }

@test "a log has the summary, plain lines, and next commands that work" {
  run -0 apt-train -c "$CASES/gpt2/seeded.cfg" -s data.tokenizer=bytes -s model.vars.vocab=256 \
    -o "it's here" --stop-at 2 --fresh
  said "model:" "parameters, fp32"
  said "data:" "samples of 16 tokens" "256 ids (bytes)"
  said "layout: mp 1 x dp 1 x pp 1"
  said "memory:" "MiB"
  said "step  2/10" "loss" "tokens/s" "left"
  said "to go on" "without --stop-at and --fresh"
  [[ $output != *$'\e'* && $output != *$'\r'* ]]
  [ "$(grep -cE '^(next:| ) +apt-train ' <<<"$output")" = 2 ]
  sed -nE 's/^(next:| ) +apt-train /apt-train /p' <<<"$output" | sh -e >/dev/null
  [ -f "it's here/report.html" ]
}

@test "--quiet keeps only notes and warnings, and --verbose has every step and setting" {
  run -0 train quiet 1 mlp/run.cfg --quiet optimizer.warmup=20
  [ "$output" = "note: the run ends within its warm-up of 20 steps" ]
  run -0 train verbose 1 mlp/run.cfg --verbose
  [ "$(grep -c '^step .* norm ' <<<"$output")" = 10 ]
  said "train.batch = 16 (given)"
  said "parallel.dp = 1 (chosen)"
  said "train.timeout = 600 (default)"
  run -2 train run 1 mlp/run.cfg --verbose optimizer.lr=-1
  said "found at" ".c:"
  run -2 train run 1 mlp/run.cfg --quiet --verbose
  said "--quiet" "--verbose"
}

@test "a terminal gets a bar that fits, in colour unless NO_COLOR is set" {
  at_terminal 80 "apt-train -c '$CASES/mlp/run.cfg' -o wide" >wide.log
  bars wide.log | sed -n 1p | grep -E '^step  1/10  #+\.+  loss .* left$'
  [ "$(bars wide.log | wc -L)" -lt 80 ]
  grep -q $'\e\\[36m' wide.log
  at_terminal 30 "NO_COLOR=1 apt-train -c '$CASES/mlp/run.cfg' -o narrow" >narrow.log
  [ "$(bars narrow.log | wc -L)" = 29 ]
  run -1 grep $'\e\\[[0-9]*m' narrow.log
}

@test "the bar is drawn in lines only where the locale is UTF-8" {
  at_terminal 80 "LC_ALL=C.UTF-8 apt-train -c '$CASES/mlp/run.cfg' -o lines" >lines.log
  bars lines.log | grep -F '━─'
  at_terminal 80 "LANG=C.UTF-8 apt-train -c '$CASES/mlp/run.cfg' -o overruled" >overruled.log
  bars overruled.log | grep -F '#.'
}

@test "under a launcher, the bar goes by where the user sent standard error" {
  local job="mpirun -n 1 apt-train -c '$CASES/mlp/run.cfg' --fresh"
  at_terminal 80 "$job >/dev/null" >terminal.log
  bars terminal.log | grep '#'
  at_terminal 80 "$job 2>file.log"
  grep -q '^step 10/10' file.log
  run -1 grep $'\e' file.log
}

@test "the page has the curves, the meshes, a measured timeline, the memory and the settings" {
  train run 2 gpt2/run.cfg parallel.pp=2 'parallel.cuts=["block.2"]' train.micro_batches=3 parallel.schedule=zb-h1
  jq -e '.timeline | .step == 3 and ([.meshes[1][] | select(.[0] | test("ward|weight")) | .[0][:1] + "\(.[2])"]
    | join(" ")) == "f0 b0 f1 b1 w0 f2 b2 w1 w2"' run/run.json
  jq -e '.resident_bytes | length == 2 and all(. > 1e6)' run/run.json
  run -0 apt-train report run
  [ "$output" = run/report.html ]
  run -0 view run/report.html
  [ "$(grep -c '<polyline' <<<"$output")" = 6 ]
  said "<figcaption>Validation accuracy"
  said "<polyline" "'10,10,$(printf %.5g "$(jq -s '.[9].valid_accuracy' run/metrics.jsonl)") '"
  said "Last validation accuracy" "$(printf %.2f%% "$(jq -s '.[9].valid_accuracy * 100' run/metrics.jsonl)")"
  said "<polyline" "1,1,$(jq -s '.[0].loss * 1e4 | round / 1e4' run/metrics.jsonl) "
  said "stage 1 from <code>block.2</code>"
  said "backward 2, stage 1"
  said "Rank 1"
  said "parallel.dp" "chosen" ">1<"
  run -1 grep -E 'https?:|src=|href=|url\(|@import' run/report.html
}

@test "several runs share a page, on which their own text is escaped" {
  local name='<img src=x>&"'\'
  cp "$CASES/mlp/train.safetensors" $'<script>\xff.safetensors'
  train one 1 mlp/run.cfg data.train=$'<script>\xff.safetensors'
  train "$name" 1 mlp/run.cfg optimizer.lr=0.05
  apt-train report one "$name" "$CASES/mlp/format-1" --to all.html
  run -0 view all.html
  [ "$(grep -c "<g class='series run[012] " <<<"$output")" = 14 ]
  said "<th>optimizer.lr</th>" ">0.1<" ">0.05<"
  said "<th>data.train</th>" "&#60;script&#62;"
  said "<title>" "&#60;img src=x&#62;&#38;&#34;&#39;"
  said "Without run.json"
  [[ $output != *accuracy* ]]
  said "<figcaption>Tokens or samples per second"
  [[ $output != *"<img"* && $(grep -c '<script>' <<<"$output") = 1 ]]
}

@test "a branch is drawn with its parent, by step, tokens or time, and under a table of both" {
  train trunk 1 gpt2/seeded.cfg checkpoint.every=4 checkpoint.keep=3
  train branch 1 gpt2/seeded.cfg --from=trunk/step-00000004 optimizer.lr=0.125 --stop-at=6
  train branch 1 gpt2/seeded.cfg optimizer.lr=0.125 --stop-at=8
  # Each step of the trunk takes 1 s for 100 tokens, and each of the branch 3 s for 150.
  jq -c '.step_ms = 1000 | .tokens_per_s = 100' trunk/metrics.jsonl >rows && mv rows trunk/metrics.jsonl
  jq -c '.step_ms = 3000 | .tokens_per_s = 50' branch/metrics.jsonl >rows && mv rows branch/metrics.jsonl
  apt-train report branch
  run -0 sed '/class="controls"/q' branch/report.html
  said "<th>optimizer.lr</th>" ">0.125<"
  said "<th>Branched from</th>" "trunk <small>at step 4"
  said "<th>Time in steps</th><td>12" "<td>10"
  # The axis runs from 48 to 356 in a chart of one column: 4 of 10 steps, 400 of 1,000 tokens, 4 of 16 s.
  for expected in "step 171.2 294.4" "tokens 171.2 356.0" "time 125.0 356.0"; do
    read -r axis fork end <<<"$expected"
    run -0 sed -n '/Learning rate</,/<\/figure>/{/fork\|polyline/p}' <(view branch/report.html "$axis")
    said "class='fork' d='M$fork "
    said "<polyline" " $end," "data-values='5,5,"
    [[ ${lines[-1]} == *"data-values='5,5,"* ]] # the branch lies over its parent
  done
  rm -r trunk
  run -0 apt-train report branch
  said "warning: branch is drawn without its parent" "trunk/metrics.jsonl"
}

@test "a logarithmic scale puts a tenfold step at equal distances, and a wide range gets it unasked" {
  mkdir run
  printf '{"step": %d, "loss": %d}\n' 1 100 2 10 3 1 >run/metrics.jsonl
  apt-train report run
  # Values are drawn from 178 up to 10, with a twentieth of their range to spare at each end.
  for expected in "log 94.0" "fitted 94.0" "linear 156.5"; do
    run -0 view run/report.html step "${expected% *}"
    said "<polyline" ",17.6 " ",${expected#* } " ",170.4 "
  done
}

@test "a measure that is 0 throughout has an axis from 0 to 1" {
  mkdir run
  printf '{"step": %d, "loss": 1, "valid_accuracy": 0}\n' 1 2 >run/metrics.jsonl
  apt-train report run
  run -0 sed -n '/Validation accuracy</,/<\/figure>/p' <(view run/report.html)
  said "class='value'" ">0.2<"
}

@test "the page has each named set's loss, and the completions as text" {
  mkdir run
  echo '{"step": 1, "valid_loss": 2, "valid_loss/web": 1.5, "valid_loss/<b>": null, "valid_loss/we": 2.5}' >run/metrics.jsonl
  printf '{"step": %d, "prompt": "<i>", "completion": "<b>%s\\u0000\\nend"}\n' 1 first 2 second >run/completions.jsonl
  echo '{"step": 3}' >>run/completions.jsonl
  run -0 apt-train report run
  said "warning: run/completions.jsonl:3"
  run -0 view run/report.html
  [ "$(grep -o "Validation loss[^<]*</figc\|data-values='[^']*" <<<"$output" | tr -d '\n')" = \
    "Validation loss</figcdata-values='1,1,2 Validation loss: web</figcdata-values='1,1,1.5 Validation loss: we</figcdata-values='1,1,2.5 " ]
  said "class='prompt'>&#60;i&#62;<"
  said "step 2</small>" '&#60;b&#62;second\u0000'
  said ">1 earlier"
  said "step 1</small>" first
}

@test "report passes over damage, and refuses what is no run" {
  mkdir run empty
  printf '{"step": 1, "loss": null}\nnonsense\n{"step": 2, "loss": 3}\n{"step": 3, "lo' >run/metrics.jsonl
  echo '{"meshes": [' >run/run.json
  run -0 apt-train report run
  said "warning: run/metrics.jsonl:2" "1 such"
  said "warning: run/run.json:"
  grep -q "data-values='2,2,3 '" run/report.html
  echo '{"meshes": [7, {"mp": -1}], "ranks": [[]], "settings": {"a": 1}, "timeline": {"meshes": [[0]]}}' >run/run.json
  : >run/metrics.jsonl
  apt-train report run
  run -1 grep -wiE 'nan|inf' run/report.html
  run -2 apt-train report empty
  said "empty: there is no metrics.jsonl"
  run -2 apt-train report run --to run/metrics.jsonl
  said "ends in .html"
}
