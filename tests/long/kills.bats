#!/usr/bin/env bats
# A four-rank run that saves every step is killed at random: KILLS times (200), drawn from SEED.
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
