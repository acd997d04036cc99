#!/usr/bin/env bats
# Shared windows between the ranks of a node.
load helpers

# last_rank_after COMMAND: ./rank is apt-train, which on the last rank runs that shell command first.
last_rank_after() {
  cat >rank <<END
#!/bin/bash
if ((\${OMPI_COMM_WORLD_RANK:-\$PMI_RANK} + 1 == \${OMPI_COMM_WORLD_SIZE:-\$PMI_SIZE})); then $1; fi
exec apt-train "\$@"
END
  chmod +x rank
}

# resident LABEL: for each such shared memory that this test's ranks map, its resident pages.
resident() {
  local pid
  for pid in $(rank_pids); do
    awk -v label="apt-train-$1" -v page="$(getconf PAGESIZE)" \
      '/^[0-9a-f]+-/ { is_shared = $0 ~ label } is_shared && /^Rss:/ { print $2 * 1024 / page }' "/proc/$pid/smaps"
  done
}

@test "windows give the bits of messages: when they fill up, and beside a rank without one" {
  local settings=(parallel.mp=3 parallel.dp=2 parallel.zero=3 parallel.sequence=true amp.level=O2 train.steps=3) way
  APT_TRAIN_WINDOW=0 train messages 6 gpt2/seeded.cfg "${settings[@]}"
  run -0 train windows 6 gpt2/seeded.cfg "${settings[@]}"
  [[ $output != *"MPI alone"* ]]
  last_rank_after 'export APT_TRAIN_WINDOW=0'
  APT_TRAIN_WINDOW=16KiB PROGRAM=./rank train mixed 6 gpt2/seeded.cfg "${settings[@]}"
  for way in windows mixed; do
    same_bits "$way" messages
    diff -r {"$way",messages}/step-00000003
  done
}

@test "windows carry pieces, are used again in each step, and are no files" {
  local settings=(train.steps=1000000 parallel.mp=2 parallel.pp=2 train.micro_batches=2)
  train run 4 gpt2/seeded.cfg "${settings[@]}" &
  await has_rows run 50
  resident window | jq -es 'length == 4 * 6 and (map(select(. > 1)) | length) == 4 * 2 and all(. < 256)'
  resident group | jq -es 'length == 4 and all(. > 1 and . < 256)'
  grep -h apt-train-window "/proc/$(rank_pids | sed -n 1p)/maps" | grep -F '/memfd:'
  touch run/STOP
  wait $! || [ $? = 3 ]

  APT_TRAIN_WINDOW=0 train off 4 gpt2/seeded.cfg "${settings[@]}" &
  await has_rows off 1
  [ "$(rank_pids | wc -l)" = 4 ]
  [ -z "$(resident window)$(resident group)" ]
  touch off/STOP
  wait $! || [ $? = 3 ]
}

@test "where one rank can have no window, the job says so and uses messages" {
  last_rank_after 'ulimit -f 3072' # KiB: room for MPI's own files, but not for a window
  OMPI_MCA_btl_vader_segment_size=2097152 PMIX_MCA_gds=hash PROGRAM=./rank run -0 matches 3 mlp parallel.dp=3
  said "note: the ranks on rank 2's node exchange through MPI alone" "File too large"
}

@test "a window's size must be one that the plan has room for" {
  local size
  for size in 5MiB off; do
    APT_TRAIN_WINDOW=$size run -2 train run 2 mlp/run.cfg parallel.dp=2
    said APT_TRAIN_WINDOW "write 0, or a size up to 4MiB"
  done
}
