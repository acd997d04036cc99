#!/usr/bin/env bats
# What a manifest says of a checkpoint's tensors: their checksums, and where their pieces are.
load helpers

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
  FAULT_FLIP=2 FAULT_PARAMETER=$name PROGRAM=apt-train-faulty train flipped 1 mlp/run.cfg "${settings[@]}"
  jq -es '.[0].weights_checksum == .[1].weights_checksum and .[0].state_checksum != .[1].state_checksum' \
    <(apt-train inspect sound --json) <(apt-train inspect flipped --json)
  run -1 diff <(apt-train inspect sound --tensors) <(apt-train inspect flipped --tensors)
  said "< "
  said "> $(apt-train inspect flipped --tensors --json | jq -r --arg name $name '.[$name]')  $name"
}
