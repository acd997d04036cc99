#!/usr/bin/env bats
# Any layout gives one rank's result, to rounding.
load helpers

@test "one rank matches PyTorch on every case" {
  matches 1 gpt2
  matches 1 llama train.micro_batches=5 train.threads=2
  matches 1 mlp
  matches 1 masked train.micro_batches=4
}

@test "the baseline instruction set matches" {
  APT_TRAIN_ISA=baseline matches 1 llama
}

@test "2 x 2 x 2 matches, with a tied weight, clipping and uneven counts of targets" {
  matches 8 gpt2 parallel.mp=2 parallel.dp=2 parallel.pp=2 train.micro_batches=3
  matches 8 masked parallel.mp=2 parallel.dp=2 parallel.pp=2 train.micro_batches=4 parallel.zero=0
}

@test "6 heads on 4 ranks, 2 key heads on 3, and 12 samples on 5" {
  matches 4 gpt2 parallel.mp=4
  matches 3 llama parallel.mp=3
  matches 5 llama parallel.dp=5
}

@test "ZeRO 2 and 3 match under pipelines and sequence parallelism" {
  matches 4 llama parallel.dp=2 parallel.pp=2 parallel.zero=2 parallel.schedule=zb-h1
  matches 6 llama parallel.mp=3 parallel.dp=2 parallel.zero=3 parallel.sequence=true
}

@test "meshes of different shapes match" {
  matches 5 gpt2 'parallel.meshes=({mp=2;ranks=[4,1];},{dp=3;})'
}

@test "annotations on two axes, uneven sizes and forced rules match" {
  matches 4 mlp parallel.mp=2 parallel.dp=2 'parallel.shard=(
    {layer="fc0";weight=["mp","-"];sizes=[40,0];}, {layer="fc1";impl="column";},
    {layer="fc2";weight=["dp","mp"];out=["mp","dp"];})'
}

@test "degrees that are left out are filled in" {
  matches 3 gpt2
  run -0 train cut 2 mlp/run.cfg parallel.cuts=fc2
  said "mp 1 x dp 1 x pp 2"
}

@test "weights, dropout and order depend on the seed and not on the layout" {
  train one 1 gpt2/seeded.cfg
  train many 6 gpt2/seeded.cfg parallel.mp=3 parallel.dp=2 parallel.sequence=true train.micro_batches=5
  same_to_rounding many one
  train reseeded 1 gpt2/seeded.cfg train.seed=2
  differ {reseeded,one}/metrics.jsonl
}

@test "a zero head over 11 ids gives ln 11 on any mp" {
  cat >zero.cfg <<'EOF'
model = { layers = (
  { op = "embedding"; in = "tokens"; rows = 11; size = 4; },
  { op = "linear"; size = 11; init = 0; shard = { weight = ["mp", "-"]; }; },
  { op = "cross_entropy"; in = ["linear", "targets"]; }); };
data = { train = "ids.txt"; seq_len = 2; }; train = { steps = 1; batch = 2; }; optimizer = { lr = 1; };
EOF
  printf '\1\12\3\4\5' >ids.txt
  train run 4 zero.cfg parallel.mp=4
  holds run '(.[0].loss - (11 | log) | fabs) < 1e-6'
  apt-train inspect run --json | jq -e '.tensors["linear.weight"] == [11, 4]'
}

@test "validation counts each sample once at any dp" {
  run -0 --separate-stderr on 8 apt-train eval -c "$CASES/gpt2/run.cfg" -s parallel.dp=8 --json
  apt-train eval -c "$CASES/gpt2/run.cfg" -s train.batch=3 --json |
    jq -e --argjson many "$output" '.targets == 7 * 16 and $many.targets == .targets
      and (.valid_loss / $many.valid_loss - 1 | fabs) < 1e-6'
}
