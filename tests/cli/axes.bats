#!/usr/bin/env bats
# Further mesh axes, ZeRO's groups, and outputs that are marked partial.
load helpers

two_axes=(parallel.axes.x=2 parallel.axes.y=2
  'parallel.shard=({layer="fc0";weight=["x","y"];},{layer="fc1";weight=["y","x"];})')

# plan_for RANKS CASE [KEY=VALUE | --option]...
plan_for() {
  local ranks=$1 config=$CASES/$2 word arguments=()
  shift 2
  for word in "$@"; do
    if [[ $word == --* ]]; then arguments+=("$word"); else arguments+=(-s "$word"); fi
  done
  apt-train plan -c "$config" -n "$ranks" "${arguments[@]}"
}

@test "further axes match, on one dimension or two, and in meshes that differ" {
  matches 4 mlp "${two_axes[@]}"
  matches 6 gpt2 parallel.mp=2 parallel.axes.x=3 parallel.sequence=true \
    'parallel.shard=({layer="block.*.attn.q";weight=["mp+x","-"];},{layer="embed";weight=["mp+x","-"];})'
  matches 7 mlp 'parallel.meshes=({x=2;mp=2;},{x=3;})' 'parallel.shard=({layer="fc*";weight=["x","mp"];})'
}

@test "outputs that are marked partial match" {
  matches 4 mlp parallel.mp=2 parallel.dp=2 'parallel.shard=({layer="relu";partial=["mp"];},
    {layer="fc2";out=["-","-"];partial=["mp","dp"];}, {layer="loss";partial="mp";})'
}

@test "a run resumes between ZeRO's groups, further axes and one rank" {
  train run 6 llama/run.cfg parallel.dp=6 parallel.zero=3 parallel.zero_group=3 train.micro_batches=2 --stop-at=3
  train run 4 llama/run.cfg parallel.mp=2 parallel.axes.x=2 \
    'parallel.shard=({layer="block.*.mlp.up";weight=["mp+x","-"];})' --stop-at=5
  train run 4 llama/run.cfg parallel.dp=4 parallel.zero=1 parallel.zero_group=2 --stop-at=8
  train run 1 llama/run.cfg
  agree run/metrics.jsonl "$CASES/llama/expected.jsonl" 1e-5 2e-5
}

@test "a model that names a further axis needs it to train, and not to write text" {
  cat >own.cfg <<'END'
model = { layers = (
  { op = "embedding"; in = "tokens"; rows = 256; size = 8; },
  { name = "head"; op = "linear"; size = 256; shard = { weight = ["x", "-"]; }; },
  { op = "cross_entropy"; in = ["head", "targets"]; }); };
data = { train = "text.txt"; seq_len = 8; tokenizer = "bytes"; };
train = { steps = 2; batch = 2; };
optimizer = { lr = 0.01; };
END
  cp "$SOURCE/README.md" text.txt
  run -2 train run 1 own.cfg
  said "own.cfg:3" 'head: "x" is no mesh axis' "parallel.axes"
  train run 2 own.cfg parallel.axes.x=2 --stop-at=1
  train run 1 own.cfg parallel.axes.x=1
  holds run 'length == 2'
  run -0 apt-train sample run --prompt apt --tokens 2
  [[ $output == *apt* ]]
}

@test "the summary, run.json and the page have the axes and the groups" {
  run -0 train run 8 mlp/run.cfg parallel.axes.x=2 parallel.dp=4 parallel.zero=2 parallel.zero_group=2 \
    'parallel.shard=({layer="fc2";weight=["x","-"];})' --stop-at=1
  said "mp 1 x x 2 x dp 4 x pp 1" "ZeRO 2 in groups of 2"
  jq -e '.meshes == [{mp: 1, dp: 4, cp: 1, ep: 1, axes: {x: 2}, zero_group: 2, ranks: [range(8)]}] and
    .settings["parallel.zero_group"] == {value: "2", origin: "given"} and
    .settings["parallel.axes"].origin == "given"' run/run.json
  apt-train report run --to page.html
  grep -F 'mp 1 &times; x 2 &times; dp 4, in ZeRO groups of 2' page.html
}

@test "plan counts each axis's bytes, and its settings can be pasted" {
  plan_for 4 mlp/run.cfg "${two_axes[@]}" --json | jq -e '.axes == {x: 2, y: 2} and .stages[0].axes == .axes and
    all(.ranks[]; .sent_x_bytes > 0 and .sent_y_bytes > 0 and .sent_bytes == .sent_x_bytes + .sent_y_bytes)'
  plan_for 16 mlp/run.cfg "${two_axes[@]}" parallel.dp=4 parallel.zero_group=2 >summary
  grep -E '^mesh .* sent: mp +dp +pp +x +y$' summary
  { echo "extends = \"$CASES/mlp/run.cfg\";" && sed -n '/^parallel = /,$p' summary; } >pasted.cfg
  run -0 apt-train plan -c pasted.cfg -n 16
  said "$(grep '^layout.*in groups of 2' summary)"
}

@test "the placements show annotated inputs and pending sums" {
  run -0 plan_for 2 mlp/run.cfg parallel.mp=2 --show=placements 'parallel.shard=(
    {layer="fc2";in=["-","mp"];partial=["mp"];}, {layer="skip";in=(["mp","-"],["-","-"]);})'
  said "fc2.in " "annotated" "mp: split 1"
  said "fc2 " "annotated" "mp: partial sum"
  said "skip.in[0]" "annotated" "mp: split 0"
  said "skip.in[1]" "annotated" "replicated"
}

@test "plan and training both say when an axis only repeats work" {
  run -0 plan_for 2 mlp/run.cfg parallel.axes.x=2
  said "note: no layer is split over x" "2 ranks repeat the same work"
  run -0 train run 2 mlp/run.cfg parallel.axes.x=2 --stop-at=1
  said "note: no layer is split over x"
}
