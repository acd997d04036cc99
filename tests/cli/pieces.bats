#!/usr/bin/env bats
# What a manifest says of a checkpoint's tensors: their checksums, and where their pieces are.
load helpers

faulty() { PROGRAM=apt-train-faulty train "$@"; }
checksums() { apt-train inspect "$1" --json | jq -r '"\(.weights_checksum) \(.state_checksum)"'; }

# resaved FOLDER RANKS CASE PARENT [KEY=VALUE]...: the parent's tensors after step 4, saved again.
resaved() { train "$1" "$2" "$3" --from="$4" 'train.skip=[5]' --stop-at=5 "${@:5}"; }

@test "older checkpoints get the checksum that a new one stores for the same bits" {
  resaved run 3 mlp/run.cfg "$CASES/mlp/format-3" parallel.mp=3
  jq -e '.weights_checksum == "f8749f24fece206b"' run/step-00000005/manifest.json
  for folder in run "$CASES"/mlp/format-[123]; do
    prints "f8749f24fece206b null" checksums "$folder"
    prints "$(apt-train inspect run --tensors)" apt-train inspect "$folder" --tensors
  done
  run -0 apt-train inspect run
  said "checksum of the" "weights: f8749f24fece206b"
}

@test "the checksums are the same under any layout, and for frozen weights at any precision" {
  local frozen='train.freeze=["embed", "block.0"]'
  train one 1 llama/run.cfg "$frozen" --stop-at=4
  resaved sharded 6 llama/run.cfg one "$frozen" parallel.mp=3 parallel.dp=2 parallel.zero=3
  resaved narrow 4 llama/run.cfg sharded "$frozen" parallel.mp=2 parallel.pp=2 amp.level=O2 'train.skip=[5, 6]' --stop-at=6
  [[ $(checksums one) =~ ^[0-9a-f]{16}\ [0-9a-f]{16}$ ]]
  prints "$(checksums one)" checksums sharded
  prints "$(checksums one)" checksums narrow
  run -0 apt-train inspect one
  said "checksum of the optimizer's state: $(checksums one | cut -d ' ' -f 2)"
}

@test "one flipped bit changes one checksum, and --tensors names its tensor" {
  local settings=(optimizer.type=adamw train.steps=2) name=exp_avg/fc1.weight
  train sound 1 mlp/run.cfg "${settings[@]}"
  FAULT_FLIP=2 FAULT_PARAMETER=$name faulty flipped 1 mlp/run.cfg "${settings[@]}"
  jq -es '.[0].weights_checksum == .[1].weights_checksum and .[0].state_checksum != .[1].state_checksum' \
    <(apt-train inspect sound --json) <(apt-train inspect flipped --json)
  run -1 diff <(apt-train inspect sound --tensors) <(apt-train inspect flipped --tensors)
  said "< "
  said "> $(apt-train inspect flipped --tensors --json | jq -r --arg name $name '.[$name]')  $name"
}

# opened COMMAND...: the numbers of the ranks' files that each process opens, as "0 1,2 3".
opened() {
  rm -f log
  FAULT_LOG=$PWD/log "$@" >&2
  sort log | awk '$2 ~ /^rank-/ { of[$1] = of[$1] " " substr($2, 6, 5) + 0 } END { for (p in of) print substr(of[p], 2) }' |
    sort | paste -sd ,
}

@test "a rank opens only the files that hold its pieces, to resume, branch, load or score" {
  local sharded=(parallel.dp=4 parallel.zero=3) staged=(parallel.dp=2 parallel.pp=2 parallel.zero=0)
  train run 4 mlp/run.cfg "${sharded[@]}" --stop-at=1
  prints 0,1,2,3 opened faulty run 4 mlp/run.cfg "${sharded[@]}" --stop-at=2
  prints 0,1,2,3 opened faulty branch 4 mlp/run.cfg "${sharded[@]}" --from=run --stop-at=3
  prints 0,1,2,3 opened faulty loaded 4 mlp/run.cfg "${sharded[@]}" model.load=run train.steps=1
  prints 0,1,2,3 opened on 4 apt-train-faulty eval run -c "$CASES/mlp/run.cfg" "${sharded[@]/#/-s}"
  train run 4 mlp/run.cfg "${staged[@]}" --stop-at=3
  prints 0,0,2,2 opened faulty run 4 mlp/run.cfg "${staged[@]}"
  agree run/metrics.jsonl "$CASES/mlp/expected.jsonl" 1e-5 2e-5
}

@test "damage that only one rank sees is named, and all pass over that checkpoint" {
  local sharded=(parallel.dp=3 parallel.zero=3)
  train run 3 mlp/run.cfg "${sharded[@]}" checkpoint.every=1 --stop-at=3
  rm run/step-00000003/rank-00001.safetensors
  flip_a_byte run/step-00000002/rank-00002.safetensors
  for job in "loaded model.load=run" "run train.steps=10"; do
    run -0 train "${job% *}" 3 mlp/run.cfg "${sharded[@]}" "${job#* }"
    said warning step-00000003/rank-00001.safetensors "No such file"
    said warning step-00000002/rank-00002.safetensors "checksum is wrong"
  done
  agree run/metrics.jsonl "$CASES/mlp/expected.jsonl" 1e-5 2e-5
}

@test "a file that is not the one that another rank verified is verified again" {
  local job=(apt-train eval old -c "$CASES/mlp/run.cfg") file=old/step-00000001/rank-00000.safetensors
  train a/old 1 mlp/run.cfg --stop-at=1
  cp -a a b # as on a node's own disk
  on 2 -wdir a "${job[@]}" : -n 1 -wdir b "${job[@]}"
  flip_a_byte b/$file
  touch -r a/$file b/$file
  run -2 on 2 -wdir a "${job[@]}" : -n 1 -wdir b "${job[@]}"
  said $file "checksum is wrong"
  FAULT_LOADING=1 FAULT_COMMAND="mv b/$file a/$file" run -2 faulty a/old 2 mlp/run.cfg parallel.dp=2
  said $file "checksum is wrong"
}

@test "a branch gets its parent's checkpoint, though a running job prunes that meanwhile" {
  local long=(train.steps=100000000 checkpoint.every=1000000)
  train parent 1 mlp/run.cfg "${long[@]}" --stop-at=1
  FAULT_FREEZE=1 faulty parent 1 mlp/run.cfg "${long[@]}" &
  await eval "ps -o stat= -p \"\$(pgrep -f '^apt-train-faulty .*$PWD/parent')\" | grep T"
  FAULT_LOADING=1 FAULT_COMMAND="rm -r parent/step-00000001" faulty branch 2 mlp/run.cfg "${long[@]}" --from=parent --stop-at=2
  holds branch 'map(.step) == [2]'
}

@test "ranks that find different checkpoints to branch from are refused" {
  local job=(apt-train -c "$CASES/mlp/run.cfg" -o "$PWD/branch" --from old)
  train a/old 1 mlp/run.cfg --stop-at=1
  train b/old 1 mlp/run.cfg --stop-at=1 optimizer.lr=0.2
  run -2 on 2 -wdir a "${job[@]}" : -n 1 -wdir b "${job[@]}"
  said "ranks 0 and 2 found different checkpoints"
}
