#!/usr/bin/env bats
# What plan prints and chooses, and that training chooses the same.
load helpers

OPEN=(-s parallel.schedule=auto -s parallel.sequence=auto -s parallel.recompute=auto)

write_70b() {
  cat >70b.cfg <<'END'
model = { use = "llama"; vars = { vocab = 128256; width = 8192; depth = 80; heads = 64; kv_heads = 8; ffn = 28672; }; };
data = { seq_len = 8192; };
amp = { level = "O2"; };
END
}

@test "plan fits Llama 3 70B on H100s, on one screen, and calls its times estimates" {
  write_70b
  run -0 apt-train plan -c 70b.cfg -n 128 -s train.batch=128 -s train.steps=1000 -s parallel.cluster=h100 \
    -s parallel.mp=8 -s parallel.pp=4 -s parallel.sequence=auto
  said "machine" "H100" "not measured"
  said "step" "tokens/s" "bubble"
  said "run" "for 1000 steps"
  said "memory" "of 79.0 GiB"
  said "mp = 8; pp = 4;" "# set"
  said "dp = 4;" "sequence = true;" "# chosen"
  said 'schedule = "1f1b";' "# default"
  [ "$(wc -l <<<"$output")" -le 30 ]
}

@test "the pasted group gives the same plan" {
  local plan=(apt-train plan -n 6 -s train.memory=400MiB)
  "${plan[@]}" -c "$CASES/gpt2/wide.cfg" "${OPEN[@]}" -s parallel.pp=3 -s train.micro_batches=auto >chosen
  {
    echo "extends = \"$CASES/gpt2/wide.cfg\";"
    sed -n 's/^# In train: \([^#]*\).*/train = { \1 };/p; /^parallel/,$p' chosen
  } >pasted.cfg
  "${plan[@]}" -c pasted.cfg >pasted
  grep '^layout' pasted
  diff <(sed '/^runners-up/,$d' chosen) <(sed '/^# In train/,$d' pasted)
  run -1 grep chosen pasted
}

@test "training and its resume make plan's choice" {
  local settings=(parallel.schedule=auto parallel.recompute=auto parallel.cluster=a100 train.device=cpu) layout
  layout=$(apt-train plan -c "$CASES/gpt2/run.cfg" -n 3 "${settings[@]/#/--set=}" | sed -n 's/^layout *//p')
  [[ $layout == "mp "* ]]
  run -0 train run 3 gpt2/run.cfg "${settings[@]}" --stop-at=4
  said "layout: $layout"
  run -0 train run 3 gpt2/run.cfg "${settings[@]}"
  said "layout: $layout"
  agree run/metrics.jsonl "$CASES/gpt2/expected.jsonl" 1e-5 2e-5
}

@test "a plan that cannot fit says by how much, and its remedy works" {
  local plan=(apt-train plan -c "$CASES/gpt2/wide.cfg" -n 2 -s parallel.dp=2 -s train.memory=600MiB)
  run -2 "${plan[@]}" -s parallel.zero=0
  said "OVER the limit"
  said "MiB more than train.memory" "would fit" "parallel.zero = "
  "${plan[@]}" -s "parallel.zero=$(sed -n 's/.*with parallel.zero = \(.\).*/\1/p' <<<"$output")"
}

@test "where not even the weights fit, the plan shown is the smallest" {
  write_70b
  run -2 apt-train plan -c 70b.cfg -n 8 -s train.batch=8 -s parallel.cluster=h100 "${OPEN[@]}" -s parallel.mp=8
  said "OVER the limit"
  said "layout" "recomputing block.*"
}

@test "a description's memory binds training as it binds plan, and its device is noted" {
  sed 's/^memory = [^;]*/memory = "1MiB"/' "$SOURCE/configs/clusters/a100.cfg" >small.cfg
  run -2 apt-train plan -c "$CASES/gpt2/run.cfg" -n 1 -s parallel.cluster=small.cfg -s train.device=cpu
  said "describes GPUs"
  run -2 train run 1 gpt2/run.cfg parallel.cluster=small.cfg train.device=cpu
  said "more than"
}

@test "micro_batch_size holds on the narrowest mesh, and is pasted as it was given" {
  local plan=(apt-train plan -c "$CASES/gpt2/seeded.cfg" -n 3 -s train.batch=8 -s train.micro_batch_size=2
    -s 'parallel.meshes=({ dp = 1; }, { dp = 2; })')
  run -0 "${plan[@]}"
  said "layout" "4 micro-batches"
  said "micro_batch_size = 2;  # set"
}

@test "a prime rank count that the pipeline cannot take goes to mp" {
  apt-train plan -c "$CASES/mlp/run.cfg" -n 37 -s parallel.dp=1 --json | jq -e '.mp == 37'
}

# plan_gpt2 [KEY=VALUE]...: GPT-2 124M on one GPU, as JSON.
plan_gpt2() {
  echo 'model = { use = "gpt2"; }; data = { seq_len = 1024; }; train = { batch = 8; device = "cuda"; };' >gpt2.cfg
  apt-train plan -c gpt2.cfg -n 1 --json "${@/#/--set=}"
}

@test "plan names the precision, and says when fp32 leaves the tensor cores idle" {
  plan_gpt2 2>notes | jq -e '.precision == "fp32"'
  grep "tensor cores" notes
  for setting in amp.level=O2 amp.tf32=true train.device=cpu; do
    run -0 plan_gpt2 $setting
    [[ $output != *"tensor cores"* ]]
  done
  run -0 apt-train plan -c gpt2.cfg -n 1 -s amp.level=O1 -s amp.dtype=fp16
  said "parameters, O1 fp16"
}

@test "plan prices attention that cuDNN cannot take, and says so" {
  fused=$(plan_gpt2 amp.level=O2 model.vars.dropout=0.1 model.vars.attention_dropout=0 | jq .step_ms)
  plan_gpt2 amp.level=O2 model.vars.dropout=0.1 2>notes | jq -e ".step_ms > 1.2 * $fused"
  grep "cuDNN is not used for attention with dropout" notes
}

# attention_ms CARD LENGTH KEYS [OPTION]...: the planned step of one attention layer, whose four
# heads share their keys. The notes go to a file of that name.
attention_ms() {
  local card=$1 length=$2 keys=$3 size=${HEAD:-128}
  shift 3
  cat >attention.cfg <<END
model = { layers = ({ op = "embedding"; in = "tokens"; rows = 8; size = $((4 * size)); },
  { name = "k"; op = "linear"; size = $size; },
  { op = "attention"; in = ["embedding", "k", "k"]; head_size = $size; $keys },
  { op = "average"; }); };
data = { seq_len = $length; }; train = { batch = 1; }; amp = { level = "O2"; };
END
  apt-train plan -c attention.cfg -n 1 -s "parallel.cluster=$card" "$@" --json 2>notes | jq -e .step_ms
}

@test "plan foresees the lengths, heads and windows that cuDNN does not take" {
  fast() { attention_ms "$@" && ! grep cuDNN notes; }
  slow() { attention_ms "${@:3}" | jq -e ". > 1.2 * $1" && grep "cuDNN is not used.*$2" notes; }

  fused=$(fast h100 4096 "")
  slow "$fused" "no multiple of 4" h100 4094 ""
  sed 's/{ op = "attention".*\];/{ op = "slice"; axis = 1; end = 64; },\n& causal = false;/
    s/"k", "k"/"slice", "slice"/' attention.cfg >cross.cfg
  run -0 apt-train plan -c cross.cfg -n 1 -s parallel.cluster=h100
  said "cuDNN is not used" "keys of another length"

  fused=$(fast h100 32768 "window = 8192;" -s train.deterministic=false)
  slow "$fused" "so long a window" h100 32768 "window = 8192;"
  fast h100 32768 "window = 4096;"
  fast b200 32768 "window = 8192;"

  sed 's/^capability.*/capability = 8.0;/' "$SOURCE/configs/clusters/h100.cfg" >older.cfg
  fused=$(HEAD=256 fast h100 4096 "")
  HEAD=256 slow "$fused" "heads of 256" older.cfg 4096 ""
}

@test "plan never takes memory to be unlimited" {
  echo 'model = { use = "llama"; }; data = { seq_len = 4096; }; train = { batch = 64; }; amp = { level = "O2"; };' >7b.cfg
  apt-train plan -c 7b.cfg -n 8 -s train.device=cuda -s parallel.dp=8 --json 2>notes |
    jq -e '[.ranks[].peak_bytes] | max <= 79 * pow(2; 30)'
  grep "takes each GPU to have 79.0 GiB" notes
  run -0 apt-train plan -c 7b.cfg -n 1 -s model.vars.ffn=4000000
  said "more than this machine's"
}

@test "a GPU's products in TF32 are priced between those in fp32 and in bf16" {
  for precision in amp.level=O0 amp.tf32=true amp.level=O2; do
    plan_gpt2 $precision parallel.cluster=h100 | jq -e .step_ms
  done >steps
  jq -es '.[0] > 2 * .[1] and .[1] > 1.5 * .[2]' steps
}

@test "experts in 16 bits are priced as a dense model of the same arithmetic is" {
  echo 'model = { use = "moe"; vars = { depth = 2; }; }; data = { seq_len = 4096; }; amp = { level = "O2"; };
    train = { batch = 64; micro_batch_size = 2; }; parallel = { cluster = "h100"; };' >moe.cfg
  dense=$(apt-train plan -c moe.cfg -n 1 -s model.vars.dense=true -s model.vars.ffn=28672 --json | jq -e .step_ms)
  apt-train plan -c moe.cfg -n 1 --json | jq -e "(.step_ms | numbers) / $dense | . > 0.9 and . < 1.3"
}

@test "the manual's Llama 3 for Megatron's users fits 64 H100s" {
  sed -n '/^# llama3.cfg/,/^\.Ed/{/^\./!p}' "$SOURCE/man/apt-train-migration.7" >llama3.cfg
  run -0 apt-train plan -c llama3.cfg -n 64
  said "8.0B parameters"
  said "mp 2 x cp 2 x dp 8 x pp 2, interleaved over 8 stages"
}

@test "each shipped card plans, and the faster card is the faster plan" {
  for card in rtx4090 a100 h100 h200 b200; do
    plan_gpt2 amp.level=O2 parallel.cluster=$card | jq -e 'select(.measured == false).step_ms'
  done >steps
  [ "$(sort -gru steps)" = "$(cat steps)" ]
  plan_gpt2 parallel.cluster=l40s | jq -e '.machine | contains("L40S")'
}
