#!/usr/bin/env bats
# Sizes past 32 bits, and memory and disks at their limits. These need up to 10 GiB of memory, GNU
# time, and root.
load ../cli/helpers
load needs

# write_run CLASSES WIDTH LEVEL: one step on 33,000 tokens with ids below 3.
write_run() {
  seq 20000 | tr '0-9\n' '\0\1\2\1\0\0\2\1\0\0\2' >ids.txt
  cat >run.cfg <<EOF
model = { layers = (
  { op = "embedding"; in = "tokens"; rows = 3; size = $2; init = 0.5; },
  { op = "linear"; size = $1; },
  { op = "cross_entropy"; in = ["linear", "targets"]; }); };
data = { train = "ids.txt"; seq_len = 100; }; train = { steps = 1; batch = 330; };
optimizer = { type = "sgd"; lr = 1; }; checkpoint = { keep = "none"; }; amp = { level = "$3"; };
EOF
  train small 1 run.cfg train.micro_batches=33
}

# One fp32 sum over all 33,000 tokens moves the norm by some 5e-5 in small models too. What lies
# past 2^31 is 0.8% of the tokens.
same_step() { agree {large,small}/metrics.jsonl 1e-5 1e-4; }

@test "over 2^31 logits in one micro-batch" {
  write_run 65600 2 O2
  train large 1 run.cfg train.micro_batches=1
  same_step
}

@test "over 2^31 bytes in one message" {
  write_run 3 16400 O0
  train large 2 run.cfg train.micro_batches=1 parallel.cuts=linear
  same_step
}

# within_plan KEY=VALUE...: a run that saves and validates stays below the plan's peak, and near it.
within_plan() {
  local settings=(model.vars.width=768 train.steps=3 train.batch=2 eval.every=1 checkpoint.every=1 "$@") arguments=()
  for word in "${settings[@]}"; do arguments+=(-s "$word"); done
  planned=$(apt-train plan -c "$CASES/gpt2/seeded.cfg" "${arguments[@]}" -n 1 --json | jq '.ranks[0].peak_bytes')
  rm -rf run
  command time -f %M -o kibibytes apt-train -c "$CASES/gpt2/seeded.cfg" "${arguments[@]}" -o run
  echo "# used $(($(<kibibytes) / 1024)) MiB of a planned $((planned / 1024 / 1024))" >&3
  jq -e --argjson planned "$planned" '. * 1024 / $planned | . <= 1 and . > 0.9' kibibytes
}

@test "saves and validation stay within the plan, with a snapshot and with no room for one" {
  needs time
  within_plan
  within_plan train.memory="$((planned - 1))B"
}

# on_disk OPTIONS COMMAND...: runs it with such a tmpfs, which nothing else sees, on ./disk.
on_disk() {
  mkdir -p disk
  # shellcheck disable=SC2016 # the inner shell expands them
  unshare --mount sh -c 'mount -t tmpfs -o "$0" none disk && eval "$1"' "$@"
}

@test "a read-only or small disk is refused, and one that fills keeps its checkpoint" {
  needs root
  local command="apt-train -c '$CASES/gpt2/seeded.cfg' -o disk/run -s checkpoint.every=2"
  run -2 on_disk ro "$command"
  said "disk/run" "Read-only"
  run -2 on_disk size=1m "$command"
  said "a checkpoint takes 1.4 MiB"
  run -0 on_disk size=2m "$command; [ \$? = 1 ] && apt-train inspect disk/run"
  said "step-00000004.partial/rank-00000.safetensors" "No space"
  said "step 2, after"
}
