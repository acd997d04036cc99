#!/usr/bin/env bats
# A four-rank run that saves every step is killed at random: KILLS times (200), drawn from SEED.
# shellcheck disable=SC2030,SC2031 # each test seeds RANDOM for itself
load ../cli/helpers

settings=(parallel.mp=2 parallel.dp=2 parallel.zero=1 train.steps=1000000 data.shuffle=true
  optimizer.type=adamw optimizer.lr=1e-3 optimizer.schedule=cosine checkpoint.keep=1)

@test "a run that is killed at random ends with an unbroken run's bits" {
  local kills=${KILLS:-200} kill job pids status last in_a_save=0
  RANDOM=${SEED:-1}
  train run 4 mlp/run.cfg "${settings[@]}" --stop-at=1
  for ((kill = 0; kill < kills; kill++)); do
    : >log
    train run 4 mlp/run.cfg "${settings[@]}" checkpoint.every=1 2>>log &
    job=$!
    await grep -q "resuming from" log
    mapfile -t pids < <(rank_pids)
    sleep "0.$(printf %03d $((RANDOM % 300)))"
    if ((RANDOM % 2)); then kill -KILL "${pids[@]}" || true; else kill -KILL "${pids[RANDOM % 4]}"; fi
    status=0
    wait "$job" || status=$?
    [ "$status" = 137 ]
    run -1 grep -E "damaged|warning" log
    if compgen -G "run/*.partial" >/dev/null; then in_a_save=$((in_a_save + 1)); fi
  done
  last=$(($(wc -l <run/metrics.jsonl) + 5))
  train run 4 mlp/run.cfg "${settings[@]}" --stop-at=$last
  train whole 4 mlp/run.cfg "${settings[@]}" --stop-at=$last
  same_bits run whole
  diff -r {run,whole}/"$(printf step-%08d $last)"
  echo "# $kills kills in $last steps; $in_a_save left a save half done" >&3
}

# draw_layout: sets `ranks`, from 1 to 8, and `layout`.
draw_layout() {
  local axes=(mp dp pp cp ep) schedules=(1f1b gpipe zb-h1) choices=(false true) recomputed=("[]" "block.*")
  local -A degree=([mp]=1 [dp]=1 [pp]=1 [cp]=1 [ep]=1)
  local left factor axis
  ranks=$((1 + RANDOM % 8))
  for ((left = ranks, factor = 2; left > 1; factor++)); do
    for (( ; left % factor == 0; left /= factor)); do
      axis=${axes[RANDOM % 5]}
      if [[ $axis = [pe]p ]] && ((degree[$axis] * factor > 4)); then axis=dp; fi
      degree[$axis]=$((degree[$axis] * factor))
    done
  done
  layout=(parallel.zero=$((RANDOM % 4)) train.micro_batches=$((1 + RANDOM % 4)) train.threads=$((1 + RANDOM % 2))
    "parallel.schedule=${schedules[RANDOM % 3]}" "parallel.sequence=${choices[RANDOM % 2]}"
    "parallel.recompute=${recomputed[RANDOM % 2]}")
  for axis in "${axes[@]}"; do layout+=("parallel.$axis=${degree[$axis]}"); done
}

@test "an exact run that is killed 100 times, and comes back on random layouts, ends with one rank's bits" {
  local kills=${KILLS:-100} kill job ranks layout pids status last rows
  RANDOM=${SEED:-1}
  cat >exact.cfg <<END
model = { use = "moe"; vars = { vocab = 300; width = 16; depth = 2; heads = 4; kv_heads = 2; experts = 4; ffn = 272;
                                sparse_step = 2; balance = 0.01; attention_dropout = 0.1; }; };
data = { train = "$SOURCE/HACKING.md"; tokenizer = "bytes"; seq_len = 272; };
train = { steps = 1000000; batch = 8; exact = true; };
optimizer = { lr = 1e-3; clip = 1; };
checkpoint = { keep = 1; };
END
  train run 1 exact.cfg --stop-at=1
  for ((kill = 0; kill < kills; kill++)); do
    draw_layout
    echo "$ranks ${layout[*]}"
    : >log
    train run "$ranks" exact.cfg "${layout[@]}" checkpoint.every=1 2>>log &
    job=$!
    await grep -q "resuming from" log
    rows=$(wc -l <run/metrics.jsonl)
    await has_rows run $((rows + 1 + RANDOM % 3)) # so that each layout leaves its mark
    mapfile -t pids < <(rank_pids)
    kill -KILL "${pids[RANDOM % ${#pids[@]}]}"
    status=0
    wait "$job" || status=$?
    [ "$status" = 137 ]
    run -1 grep -E "damaged|warning" log
  done
  last=$(($(wc -l <run/metrics.jsonl) + 2))
  train run 1 exact.cfg --stop-at=$last
  train whole 1 exact.cfg --stop-at=$last
  identical run whole
  echo "# $kills kills in $last steps" >&3
}
