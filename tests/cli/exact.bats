#!/usr/bin/env bats
# train.exact: the same bits under any layout.
# shellcheck disable=SC2154 # Bats sets output
load helpers

setup() {
  grep -qwE 'avx2|asimd' /proc/cpuinfo || skip "train.exact needs AVX2 or NEON"
  enter_test_folder
}

exact() { train "$1" "$2" "$3" train.exact=true "${@:4}"; }

# alike CASE SETTINGS, and lines of RANKS LAYOUT on the input: each gives one rank's bits.
alike() {
  local ranks layout
  rm -rf one
  exact one 1 "$@" train.micro_batches=1
  while read -r ranks layout; do
    rm -rf many
    # shellcheck disable=SC2086
    exact many "$ranks" "$@" $layout
    identical many one
  done
}

# Wide and long enough for several leaves in each kind of sum, and for several threads.
write_wide() {
  cat >wide.cfg <<END
model = { use = "$1"; vars = { vocab = 600; width = 48; depth = 1; heads = 6; ffn = 600; $2 }; };
data = { train = "$SOURCE/HACKING.md"; tokenizer = "bytes"; seq_len = 600; };
train = { steps = 2; batch = 3; };
optimizer = { lr = 1e-2; clip = 0.1; };
END
}

@test "exact runs match PyTorch as closely as fp32 does" {
  matches 3 gpt2 parallel.mp=3 train.exact=true
  rm -r run
  matches 1 mlp train.exact=true
  rm -r run
  exact run 1 hf/run.cfg model.load="$CASES/hf/qwen3_5"
  agree run/metrics.jsonl "$CASES/hf/qwen3_5/expected.jsonl" 1e-5 2e-5
}

@test "sums of several leaves have the same bits under mp, cp, ZeRO, threads and instruction sets" {
  write_wide llama "kv_heads = 3; qk_norm = true; attention_dropout = 0.1;"
  alike wide.cfg <<'EOF'
1 train.threads=3 train.micro_batches=2
4 parallel.mp=2 parallel.cp=2 parallel.sequence=true parallel.zero=2
3 parallel.cp=3 parallel.recompute=block.*
EOF
  if grep -qw avx2 /proc/cpuinfo; then
    APT_TRAIN_ISA=avx2 exact narrow 1 wide.cfg
    identical narrow one
  fi

  # Without the key, this comparison fails.
  train plain 1 wide.cfg train.micro_batches=1
  train other 1 wide.cfg train.micro_batches=2
  run -1 identical plain other
}

@test "experts and Muon have the same bits under ep and mp, in bf16" {
  write_wide moe "experts = 3; balance = 0.1; shared_ffn = 20; shared_gate = true;"
  # On one rank, an expert gets more rows than its kernel takes at once.
  alike wide.cfg optimizer.type=muon amp.level=O2 train.batch=4 <<'EOF'
4 parallel.ep=2 parallel.mp=2 parallel.dispatch=all-to-all train.micro_batches=2
EOF
}

@test "every shipped language model keeps its bits" {
  local model
  for model in gemma2 gemma3_text gpt_neox granite olmo2 qwen3_5; do
    alike hf/run.cfg model.load="$CASES/hf/$model" train.steps=2 <<<"2 parallel.mp=2 train.micro_batches=3"
  done
  alike encoder/run.cfg train.steps=2 <<<"2 parallel.mp=2 train.micro_batches=3"
}

@test "packed examples, adapters and pairs keep their bits" {
  write_examples
  alike examples.cfg lora.rank=2 lora.dropout=0.1 train.batch=17 <<<"4 parallel.dp=2 parallel.mp=2 train.micro_batches=3"
  jq -e '.base.drawn | length > 0 and all(.portable)' one/step-00000003/manifest.json
  alike hf/balance.cfg lora.rank=2 lora.dropout=0.3 model.storage=nf4 train.steps=2 <<<"4 parallel.ep=2 parallel.mp=2"
  alike chat/dpo.cfg train.steps=3 <<<"2 parallel.dp=2 train.micro_batches=2"
}

@test "eval packs examples alike on any number of ranks" {
  # The delta rule's chunks start with the row, so an example's place there moves its bits.
  local score=(apt-train eval "$CASES/hf/qwen3_5" --rows -s train.exact=true
    -s data.valid=rows.jsonl -s data.tokenizer=bytes -s data.seq_len=40)
  write_examples
  on 1 "${score[@]}" >one.jsonl
  jq -es 'length == 24 and all(.log_probability | numbers < 0)' one.jsonl
  on 2 "${score[@]}" -s parallel.dp=2 | diff - one.jsonl
}

@test "a run in fp16 skips the same steps, and resumes under another layout with no trace" {
  local fp16=(gpt2/seeded.cfg amp.level=O2 amp.dtype=fp16 amp.loss_scale=4e6)
  exact one 1 "${fp16[@]}"
  holds one '.[0].skipped and (.[-1].skipped | not)'
  exact many 4 "${fp16[@]}" parallel.pp=2 parallel.mp=2 parallel.schedule=zb-v --stop-at=7
  exact many 3 "${fp16[@]}" parallel.dp=3 parallel.zero=3
  identical many one
}

@test "a NaN, or a sum out of range, names the same layer under any layout, and its step is not saved" {
  local name settings ranks layout
  cat >steep.cfg <<END
model = { vars = { by = 1.0; bottom = 1.0; }; layers = (
  { op = "embedding"; in = "tokens"; rows = 101; size = 8; init = 1; },
  { name = "up"; op = "linear"; size = 600; init = "0.02 / bottom"; shard = { weight = ["mp", "-"]; }; },
  { name = "bottom"; op = "scale"; by = "bottom"; }, { op = "softplus"; },
  { name = "steep"; op = "scale"; by = "by"; }, { op = "log"; when = "by < 0"; },
  { name = "down"; op = "linear"; size = 101; },
  { op = "cross_entropy"; in = ["down", "targets"]; }); };
data = { train = "$CASES/gpt2/train.bin"; format = "u16"; seq_len = 4; };
train = { steps = 3; batch = 4; }; optimizer = { type = "sgd"; lr = 0.1; }; checkpoint = { every = 1; };
END
  while read -r settings name; do
    while read -r ranks layout; do
      rm -rf run
      run -1 exact run "$ranks" steep.cfg "$settings" "$layout"
      said "at step $name pass, gives a number that is not finite, or is out of the range"
      [ ! -e "run/step-0000000${name%% *}" ]
    done <<<$'1 train.micro_batches=1\n2 parallel.mp=2'
  done <<'EOF'
model.vars.by=-1.0 1 log, in its forward
model.vars.bottom=1e12 1 up, in its backward
optimizer.lr=1e12 2 up, in its forward
EOF
  [ -e run/step-00000001 ]

  local valid=data.valid=$CASES/gpt2/valid.bin
  run -1 apt-train eval run -s "$valid" -s data.format=u16
  said "in the validation, up, in its forward pass, gives a number"
  run -1 exact last 2 steep.cfg optimizer.lr=1e12 train.steps=1 parallel.mp=2 "$valid"
  said "in the validation at step 1, up, in its forward pass, gives a number"
  [ ! -e last/step-00000001 ]
}

@test "what cannot keep the promise is refused by name" {
  run -2 exact run 1 conv/run.cfg
  said "conv2d cannot give the same bits under every layout"
  run -2 apt-train plan -n 1 -c "$CASES/gpt2/run.cfg" -s train.exact=true -s parallel.cluster=h100
  said "train.exact cannot run on a GPU"
  APT_TRAIN_ISA=baseline run -2 exact run 1 gpt2/run.cfg
  said "train.exact needs AVX2, AVX-512 or NEON, and APT_TRAIN_ISA asks for the baseline"
  exact begun 1 mlp/run.cfg --stop-at=1
  run -2 train begun 1 mlp/run.cfg
  said "train.exact (true to false)"
}

@test "a few random graphs, meshes, annotations and levels have one rank's bits" {
  run -0 on 4 random-layouts 0 8 exact
  said "8 of 8 draws match"
  run -0 on 3 random-layouts 800473 1 exact
  said "1 of them stop out of range"
}

@test "a reshaped addend gets its gradient where cp and another axis both split the positions" {
  run -0 on 6 random-layouts 1006854 1 exact
}
