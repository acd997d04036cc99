# Loaded by every test file. Each test runs in an empty folder of its own.
# shellcheck disable=SC2154 # Bats sets status, output and stderr
bats_require_minimum_version 1.5.0

# A pipeline fails if any part does. So end none in `head` or `grep -q`: they leave early, and the
# writer then dies of SIGPIPE on some runs. `sed -n 1p` and plain `grep` read to the end.
set -o pipefail

: "${SOURCE:=$BATS_TEST_DIRNAME/../..}" "${BUILD:=$SOURCE/build}"
export PATH="$BUILD:$PATH" CASES="$SOURCE/tests/cases"
export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
export OMPI_MCA_pml=ob1 OMPI_MCA_btl=self,vader OMPI_MCA_oob_tcp_if_include=lo
export OMPI_MCA_rmaps_base_oversubscribe=1 PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe
export OMPI_MCA_odls_base_sigkill_timeout=0 OMP_NUM_THREADS=1 CUDA_VISIBLE_DEVICES=
# Looking for PCI devices and displays takes over a third of a short job's time.
export HWLOC_COMPONENTS=-linuxio HWLOC_PLUGINS_PATH=/nonexistent
# Other tests run beside this one, so an idle thread must not spin.
export OMP_WAIT_POLICY=passive

# No test reaches the hub, or the user's cache and token, even by a path that looks like an id.
unset "${!HF_@}" "${!HUGGING@}"
export HF_HUB_OFFLINE=1 HF_HOME=$BATS_RUN_TMPDIR/huggingface

enter_test_folder() {
  export APT_TRAIN_CACHE=$BATS_TEST_TMPDIR/cache
  cd "$BATS_TEST_TMPDIR" || return
}

setup() { enter_test_folder; }

teardown() {
  pkill -KILL -f "apt-train.* $BATS_TEST_TMPDIR/" || true
}

# jq, but after a leading -e there must be a result, and none may be false or null. jq's own judges
# only the last, and jq 1.6 takes no input for success. Mind that null < 0: compare `(.x | numbers)`.
jq() {
  local results
  if [[ $1 =~ ^-[a-z]*e ]]; then
    results=$(command jq "$@") || return
    echo "$results"
    [ -n "$results" ] && ! grep -qxE 'false|null' <<<"$results"
  else
    command jq "$@"
  fi
}

# A copy may be changed, also where the sources are read-only, as under make distcheck.
cp() { command cp --no-preserve=mode "$@"; }

# Open MPI keeps memory to the end, which is not ours to report.
launch_ranks() { ASAN_OPTIONS=${ASAN_OPTIONS:-}:detect_leaks=0 timeout 300 mpirun --bind-to none "$@" </dev/null; }

# on RANKS COMMAND...: one rank needs no launcher.
on() {
  local ranks=$1
  shift
  if [ "$ranks" = 1 ]; then
    timeout 300 "$@"
  else
    launch_ranks -n "$ranks" "$@"
  fi
}

# train FOLDER RANKS CASE [KEY=VALUE | --option]...
train() {
  local folder=$BATS_TEST_TMPDIR/$1 ranks=$2 config=$3 word arguments=()
  shift 3
  [ -f "$config" ] || config=$CASES/$config
  for word in "$@"; do
    if [[ $word == --* ]]; then arguments+=("$word"); else arguments+=(-s "$word"); fi
  done
  on "$ranks" "${PROGRAM:-apt-train}" -c "$config" -o "$folder" "${arguments[@]}"
}

# The program that `train` runs is the one on the emulated GPU.
use_emulator() {
  export PROGRAM=$BUILD/tests/apt-train-emulated
  [ -x "$PROGRAM" ] || skip "this build has no CUDA, NCCL or BLAS"
}

# holds FOLDER FILTER: the jq filter is true of the list of that run's rows, of which there are some.
holds() {
  jq -es "length > 0 and ($2)" "$1/metrics.jsonl" >/dev/null || {
    cat "$1/metrics.jsonl"
    return 1
  }
}

# agree FILE EXPECTED LOSS_TOLERANCE NORM_TOLERANCE: relative; a null, which stands for NaN, fails.
agree() {
  jq -en --slurpfile got "$1" --slurpfile want "$2" --argjson loss "$3" --argjson norm "$4" '
    {step: 0, lr: ([$loss, 1e-6] | min), loss: $loss, valid_loss: $loss, grad_norm: $norm} as $allowed
    | ($got | length) == ($want | length) and ($want | length) > 0 and all(
        range($want | length) as $i | $want[$i] | to_entries[] | select($allowed[.key] != null)
        | [$got[$i][.key], .value, $allowed[.key]];
        (.[0] | type) == "number" and (.[0] - .[1] | fabs) <= .[2] * (.[1] | fabs))' >/dev/null || {
    paste -d '\n' "$1" "$2"
    return 1
  }
}

same_bits() { agree "$1/metrics.jsonl" "$2/metrics.jsonl" 0 0; }
same_to_rounding() { agree "$1/metrics.jsonl" "$2/metrics.jsonl" 1e-5 2e-5; }

# identical RUN OTHER: in all that they report but times, in the weights, and in the optimizer's state.
identical() {
  local folder
  for folder in "$1" "$2"; do
    jq -c 'del(.step_ms, .tokens_per_s)' "$folder/metrics.jsonl" >"$folder.bits"
    apt-train inspect "$folder" --json | jq -e '.weights_checksum, .state_checksum // "none"' >>"$folder.bits" || return 2
  done
  diff "$1.bits" "$2.bits"
}

# follows FILE EXPECTED bf16|fp16: in units of that type's roundoff, the first step's loss and norm
# are within 1/2 and 2 of the exact ones. Later steps start from other weights, and get 1 and 5.
follows() {
  local half one two five
  read -r half one two five < <(jq -rn --arg type "$3" '{bf16: 256, fp16: 2048}[$type] as $n | [0.5, 1, 2, 5] | map(. / $n) | @tsv')
  agree "$1" "$2" "$one" "$five" && agree <(sed 1q "$1") <(sed 1q "$2") "$half" "$two"
}

# differ FILE EXPECTED: both have the same steps and finite losses, which differ by more than rounding.
differ() {
  jq -en --slurpfile got "$1" --slurpfile want "$2" '
    ($got | map(.step)) == ($want | map(.step))
    and all($got[], $want[]; .loss | type == "number")
    and any([$got, $want] | transpose[]; (.[0].loss / .[1].loss - 1 | fabs) > 1e-5)' >/dev/null
}

# matches RANKS CASE [KEY=VALUE]...: the case's ten steps are those of PyTorch in float64.
matches() {
  local ranks=$1 name=$2
  shift 2
  train run "$ranks" "$name/run.cfg" checkpoint.keep=none "$@"
  agree run/metrics.jsonl "$CASES/$name/expected.jsonl" 1e-5 2e-5
}

# tensor_bytes FOLDER NAME
tensor_bytes() {
  local file=$1/model.safetensors begin end
  read -r begin end < <(header_of "$file" | jq -r --arg name "$2" '.[$name].data_offsets | @tsv')
  od -An -v -tx1 -j "$((8 + $(header_of "$file" | wc -c) + begin))" -N "$((end - begin))" "$file"
}

# said TEXT...: after `run`, exactly one line of the output holds all the texts.
said() {
  local found=$output text
  for text in "$@"; do found=$(grep -F -- "$text" <<<"$found" || true); done
  [ -n "$found" ] && [ "$(wc -l <<<"$found")" = 1 ] && return
  echo "expected one line with: $*"
  echo "$output"
  return 1
}

# prints TEXT COMMAND...: the command succeeds, and its standard output is the text.
prints() {
  local expected=$1 printed
  shift
  printed=$("$@") || return
  [ -n "$printed" ] && [ "$printed" = "$expected" ] && return
  printf 'expected: %s\nprinted:  %s\n' "$expected" "$printed"
  return 1
}

# await COMMAND...: waits up to a minute for it to succeed.
await() {
  local try
  for ((try = 0; try < 1200; try++)); do
    "$@" && return
    sleep 0.05
  done
  return 1
}

has_rows() { [ -f "$1/metrics.jsonl" ] && [ "$(wc -l <"$1/metrics.jsonl")" -ge "$2" ]; }

# The ranks of this test's jobs, without their launcher.
rank_pids() { pgrep -f "^apt-train .*$BATS_TEST_TMPDIR/"; }

# header_of FILE: the JSON of a safetensors file.
header_of() { head -c "$((8 + $(od -An -N4 -tu4 "$1")))" "$1" | tail -c +9; }

# flip_a_byte FILE: near its end.
flip_a_byte() {
  printf '\125' | dd of="$1" bs=1 seek=$(($(wc -c <"$1") - 40)) conv=notrunc status=none
}

# write_tensors FILE HEADER DATA: DATA is a printf format.
write_tensors() {
  # shellcheck disable=SC2059
  printf "\\x$(printf %02x $((${#2} % 256)))\\x$(printf %02x $((${#2} / 256)))\\0\\0\\0\\0\\0\\0%s$3" "$2" >"$1"
}

# write_bigrams: bigrams.cfg, a model whose logits are the row of its token in a table full of ties.
# The table's 49 entries, and the 201 ids of the data, are also in table.txt and ids.txt.
write_bigrams() {
  awk 'BEGIN { for (i = 0; i < 49; i++) print (i * i + int(i / 5)) % 3 }' >table.txt
  awk 'BEGIN { for (i = x = 0; i < 201; i++) { x = (x * 75 + 74) % 65537; print x % 7 } }' >ids.txt
  write_tensors table.safetensors '{"embed.weight":{"dtype":"BF16","shape":[7,7],"data_offsets":[0,98]}}' \
    "$(sed 's/0/\\0\\0/;t;s/1/\\x80\\x3f/;t;s/2/\\0\\x40/' table.txt | tr -d '\n')"
  printf %b "$(sed 's/.*/\\x0&\\x00/' ids.txt | tr -d '\n')" >ids.u16
  cat >bigrams.cfg <<'END'
model = { load = "table.safetensors"; layers = (
  { name = "embed"; op = "embedding"; in = "tokens"; rows = 7; size = 7; shard = { weight = ["-", "mp"]; }; },
  { op = "cross_entropy"; in = ["embed", "targets"]; }); };
data = { valid = "ids.u16"; seq_len = 5; };
train = { batch = 12; };
END
}

# bigram_accuracy: that model's, as a fraction.
bigram_accuracy() {
  awk 'NR == FNR { table[NR - 1] = $1; next }
    FNR > 1 { best = 0; for (v = 1; v < 7; v++) if (table[7 * last + v] > table[7 * last + best]) best = v; hits += best == $1 }
    { last = $1 } END { print hits " / " FNR - 1 }' table.txt ids.txt
}

# write_documents MODEL [VARS]: documents.cfg, which masks samples of three documents of four tokens each.
# With APART, the same documents are samples of their own.
export APART="data.document_mask=false data.seq_len=4 train.batch=12"
write_documents() {
  printf %b "$(awk 'BEGIN { for (i = 0; i < 145; i++) printf i % 4 == 3 ? "\\x12\\x01" : "\\x%02x\\x00", i * i % 23 }')" >ids.u16
  cat >documents.cfg <<END
model = { use = "$1"; vars = { vocab = 277; width = 48; depth = 2; heads = 6; ffn = 40; ${2:-} }; };
data = { train = "ids.u16"; valid = "ids.u16"; tokenizer = "$CASES/tokenizer"; seq_len = 12; shuffle = false; document_mask = true; };
train = { steps = 3; batch = 4; };
optimizer = { type = "sgd"; lr = 0.5; };
END
}

# write_examples: examples.cfg, a small Llama on 24 examples of 3 to 26 bytes, with short answers.
# unfused.cfg is that model with a layer between its head and its loss, which changes no number.
write_examples() {
  awk 'BEGIN { for (i = 0; i < 24; i++) printf "{\"prompt\": \"%s\", \"completion\": \"%s\"}\n",
    substr("the quick brown fox jumps over it", i % 5 + 1, i * i % 23 + 1), substr("yes or no", i % 4 + 1, i % 3 + 1) }' >rows.jsonl
  cat >examples.cfg <<'END'
model = { use = "llama"; vars = { vocab = 257; width = 24; depth = 2; heads = 6; kv_heads = 2; ffn = 20; }; };
data = { train = "rows.jsonl"; valid = "rows.jsonl"; tokenizer = "bytes"; seq_len = 40; };
train = { steps = 3; batch = 9; };
optimizer = { type = "sgd"; lr = 0.5; };
END
  sed 's/{ name = "loss"; \(.*\)"head"/{ op = "scale"; by = 1; }, { \1"scale"/' \
    "$SOURCE/models/llama.cfg" >unfused.cfg
}

# write_windowed SIZE: windowed.cfg, the model of the llama case with that window.
write_windowed() { sed "s/ window = 0;/ window = $1;/" "$SOURCE/models/llama.cfg" >windowed.cfg; }
