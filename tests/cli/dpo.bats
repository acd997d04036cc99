#!/usr/bin/env bats
# DPO: its loss under layouts, and the reference's margins through stops and changes.
# shellcheck disable=SC2154 # Bats sets output
load helpers

EXPECTED=$CASES/chat/dpo.expected.jsonl

# own_case: dpo.cfg with its model and its data, which a test may then change.
own_case() {
  cp -r "$CASES"/chat/{hf,dpo.cfg,pairs.jsonl,valid-pairs.jsonl} .
}

follows_pytorch() { agree "$1/metrics.jsonl" "$EXPECTED" 1e-5 2e-5; }

@test "DPO matches PyTorch, and gives its rewards to every output" {
  train run 1 chat/dpo.cfg
  follows_pytorch run
  holds run '.[0] | .reward_margin == 0 and .reward_accuracy == 0 and (.start_valid_loss - (2 | log) | fabs) < 1e-6'
  holds run '.[-1] | (.reward_margin | numbers) > 0 and (.valid_reward_margin | numbers) > 0 and (has("valid_accuracy") | not)'
  grep -qa train/reward_margin run/events.*
  grep -qa valid/reward_accuracy run/events.*
  apt-train report run
  grep -q "Reward margin by step" run/report.html

  # With one pair in a step, its loss gives its reward.
  train single 1 chat/dpo.cfg train.batch=1 checkpoint.keep=none
  holds single 'all((.loss - (1 + (-.reward_margin | exp) | log) | fabs) < 1e-6
    and .reward_accuracy == (if .reward_margin > 0 then 1 else 0 end)) and any(.reward_margin < 0)'
}

@test "DPO matches PyTorch with a split vocabulary and positions, under zero-bubble schedules" {
  train split 4 chat/dpo.cfg parallel.mp=2 parallel.sequence=true parallel.pp=2 parallel.schedule=zb-h1 train.micro_batches=4
  follows_pytorch split
  train folded 4 chat/dpo.cfg parallel.dp=2 parallel.zero=3 parallel.pp=2 parallel.schedule=zb-v 'parallel.recompute=["head", "loss"]'
  follows_pytorch folded
  jq -en --slurpfile a split/metrics.jsonl --slurpfile b folded/metrics.jsonl '[$a[1:], $b[1:]] | transpose
    | all(.[0].reward_accuracy == .[1].reward_accuracy and (.[0].reward_margin - .[1].reward_margin | fabs) < 1e-5)'
}

@test "DPO matches PyTorch on the emulated GPU" {
  use_emulator
  head -n 12 "$CASES/chat/pairs.jsonl" >two-steps.jsonl
  run -0 train run 1 chat/dpo.cfg train.steps=2 data.train="$PWD/two-steps.jsonl" data.valid=
  said "an emulated GPU"
  agree run/metrics.jsonl <(sed 2q "$EXPECTED") 1e-5 2e-5
}

@test "a run resumes to the same bits, and is scored, after its starting model is gone" {
  own_case
  train whole 1 dpo.cfg data.shuffle=true
  train run 1 dpo.cfg data.shuffle=true --stop-at=4
  apt-train export whole --to tuned --dtype f32
  apt-train eval tuned -c dpo.cfg --json >exported.json
  rm -r hf
  cp -r run other
  run -0 train run 1 dpo.cfg data.shuffle=true
  [[ $output != *scoring* ]]
  same_bits run whole
  train other 2 dpo.cfg data.shuffle=true parallel.mp=2
  same_to_rounding other whole

  apt-train eval run -c dpo.cfg --json >run.json
  jq -es --slurpfile rows whole/metrics.jsonl 'length == 2 and all(.pairs == 7 and .perplexity == null
    and (.valid_loss / $rows[-1].valid_loss - 1 | fabs) < 1e-6)' exported.json run.json
  run -2 apt-train eval tuned -c dpo.cfg
  said "needs the starting model" "7 new pairs" "cannot read hf"

  # Its weights are the reference of the next run, and its margins stay behind.
  train next 1 dpo.cfg model.load=run train.steps=1
  holds next '.[0].reward_margin == 0'
}

@test "only the pairs that are read are scored, and new ones take the starting model" {
  own_case
  run -0 train run 1 dpo.cfg train.steps=3 eval.samples=2
  said "scoring 20 pairs"
  mv hf moved
  run -2 train run 1 dpo.cfg --amend
  said "needs the starting model" "37 new pairs" model.load
  apt-train export run --to hf
  run -2 train run 1 dpo.cfg --amend
  said "hf gives other weights"
  run -0 train run 2 dpo.cfg --amend model.load=moved
  said "scoring 37 pairs"
  follows_pytorch run

  # A pair is known by its ids, in whichever file, source or place.
  tac pairs.jsonl >more.jsonl
  echo '{"prompt": "north", "chosen": " tide", "rejected": " net"}' >>more.jsonl
  run -0 train run 1 dpo.cfg --amend model.load=moved train.steps=30 \
    'data.train=({ path = "more.jsonl"; weight = 3; }, { path = "valid-pairs.jsonl"; })'
  said "scoring 1 pair "
}

@test "scoring foresees a phase, and a branch has its parent's margins" {
  own_case
  local mix=('data.train=({ path = "pairs.jsonl"; }, { path = "valid-pairs.jsonl"; weight = 1e-9; })'
    'data.phases=({ from = 3; weights = [0, 1]; })' data.valid=)
  run -0 train parent 1 dpo.cfg "${mix[@]}" train.steps=4
  said "scoring 19 pairs"
  run -0 train branch 1 dpo.cfg --from=parent
  said "scoring 36 pairs"
  holds branch '.[0].step == 5 and .[0].reward_margin != 0'
}

@test "scoring that is stopped goes on where it was, unless the settings or the file have changed" {
  train whole 1 chat/dpo.cfg
  mkdir run
  touch run/STOP
  run -3 train run 1 chat/dpo.cfg
  said "stopped by the STOP file after scoring 6 of 57 pairs"
  run -75 train run 1 chat/dpo.cfg train.time_limit=0.001
  said "stopped by the time limit after scoring 6 of 51 pairs"
  cp -r run changed
  cp -r run damaged

  run -0 train run 1 chat/dpo.cfg
  said "scoring 45 pairs"
  same_bits run whole
  run -2 ls run/scoring-*
  [ ! -e run/earlier-1 ]
  run -0 train changed 1 chat/dpo.cfg model.vars.theta=500 --stop-at=1
  said "scoring 57 pairs"
  truncate -s -12 damaged/scoring-*
  run -0 train damaged 1 chat/dpo.cfg
  said warning "is damaged"
  same_bits damaged whole
}

@test "under LoRA the reference is the base, wherever that has moved, in every form of the result" {
  own_case
  echo 'lora = { rank = 4; alpha = 32; };' >>dpo.cfg
  train whole 1 dpo.cfg
  holds whole '.[0].reward_margin == 0 and .[-1].valid_loss < 0.69'
  apt-train export whole --to merged --dtype f32
  apt-train export whole --to adapter --format peft
  for path in whole merged adapter; do apt-train eval "$path" -c dpo.cfg --json; done >scores.json
  jq -es --slurpfile rows whole/metrics.jsonl 'length == 3 and all((.valid_loss / $rows[-1].valid_loss - 1 | fabs) < 1e-5)' scores.json

  train run 1 dpo.cfg train.steps=3
  mv hf moved
  run -0 train run 2 dpo.cfg --amend --base=moved parallel.mp=2
  said "scoring 32 pairs"
  same_to_rounding run whole
  run -2 train dropped 1 dpo.cfg lora.dropout=0.1
  said "lora.dropout has no effect" dpo
}

@test "eval rounds no reference to the type of the weights that it scores" {
  train tuned 1 chat/dpo.cfg train.steps=2
  apt-train export tuned --to narrow --dtype bf16
  apt-train export narrow --to wide --dtype f32
  for path in narrow wide; do apt-train eval "$path" -c "$CASES/chat/dpo.cfg" -s model.load=tuned --json; done |
    jq -es 'map(.valid_reward_margin | numbers) | (.[0] | fabs) > 1e-5 and (.[0] - .[1] | fabs) < 1e-6'
}

@test "eval without a PATH says that the model is its own reference" {
  run -0 apt-train eval -c "$CASES/chat/dpo.cfg"
  said "note:" "its own reference" PATH
  said "valid loss 0.693147 over 7 pairs"
}

@test "a run that turns to DPO takes its weights at that step as the reference" {
  run -0 train run 1 chat/dpo.cfg objective.type=sft train.steps=2
  said "warning:" "57 of 57 rows" "preference pair" objective.type
  run -2 train run 1 chat/dpo.cfg
  said "objective.type (model to dpo)"
  run -0 train run 1 chat/dpo.cfg --amend
  said "DPO starts here" step-00000002
  holds run '.[1].loss > 1 and .[2].reward_margin == 0 and .[3].reward_margin != 0'
}

@test "the checkpoint at which a run turned to DPO scores new pairs, with its adapter and fresh layers" {
  own_case
  for key in lora.rank=4 model.fresh=block.0.mlp; do
    rm -rf sft whole run short
    train sft 1 dpo.cfg "$key" objective.type=sft train.steps=2 data.valid=
    train whole 1 dpo.cfg "$key" --from=sft train.steps=6
    train run 1 dpo.cfg "$key" --from=sft train.steps=4 data.valid=
    apt-train eval run -c dpo.cfg -s "$key" -s model.load=sft --json >early.json
    run -0 train run 1 dpo.cfg "$key" --amend train.steps=6 model.load=sft
    said "scoring 19 pairs"
    same_bits run whole
    apt-train eval run/step-00000004 -c dpo.cfg -s "$key" -s model.load=sft --json >late.json
    train short 1 dpo.cfg "$key" --from=sft train.steps=4
    jq -es --slurpfile rows short/metrics.jsonl 'length == 2 and all((.valid_loss / $rows[-1].valid_loss - 1 | fabs) < 1e-6)' early.json late.json
  done
}

@test "a checkpoint every epoch does not write the margins after every batch" {
  mkdir run
  touch run/STOP
  run -3 train run 1 chat/dpo.cfg checkpoint.every=epoch
  # With a folder in its place, each attempt to write the file gives a warning.
  for file in run/scoring-*; do rm "$file" && mkdir "$file"; done
  run -0 train run 1 chat/dpo.cfg checkpoint.every=epoch
  [ "$(sed '/^before training/q' <<<"$output" | grep -c 'warning:.*scoring-')" = 1 ]
}

@test "dropout is off, and each side of a pair has a table of positions to itself" {
  cat >gpt.cfg <<END
model = { use = "gpt2"; vars = { vocab = 256; context = 24; width = 16; depth = 1; heads = 2; }; };
data = { train = "$CASES/chat/pairs.jsonl"; tokenizer = "bytes"; seq_len = 24; };
train = { steps = 3; batch = 4; };
objective = { type = "dpo"; };
optimizer = { lr = 0.01; };
END
  run -0 train plain 1 gpt.cfg
  said "warning:" "pairs for training are cut off at data.seq_len"
  said "warning:" "of 50 rows" "leaves no room for its answers"
  run -0 train dropped 1 gpt.cfg model.vars.dropout=0.5
  said "note:" "dropout is off"
  same_to_rounding dropped plain
  holds plain '.[-1].reward_margin != 0'
  apt-train plan -n 1 -c gpt.cfg --json | jq -e '(.scoring_ms | numbers) > 0 and .scoring_ms < .step_ms'
}

@test "what DPO cannot train on is refused by name" {
  own_case
  run -2 train run 1 dpo.cfg data.train="$CASES/mix/a.txt"
  said a.txt '"dpo" needs pairs'
  echo '{"prompt": "p", "completion": "x"}' >>valid-pairs.jsonl
  run -2 train run 1 dpo.cfg
  said valid-pairs.jsonl:8 '"dpo" needs pairs'
  jq -c '.prompt *= 9' pairs.jsonl >long.jsonl
  run -2 train run 1 dpo.cfg data.train=long.jsonl data.valid= data.seq_len=4
  said "no row can be used" data.seq_len
  run -2 train run 1 "$CASES/mlp/run.cfg" objective.beta=0.5
  said "objective.beta has no effect"

  sed 's/op = "attention";/& causal = false;/' "$SOURCE/models/llama.cfg" >both-ways.cfg
  run -2 train run 1 dpo.cfg data.valid= model.use=both-ways.cfg
  said dpo "causal model"
  sed 's/"targets"\]; }/&, { op = "scale"; by = 2; }/' "$SOURCE/models/llama.cfg" >scaled.cfg
  run -2 train run 1 dpo.cfg data.valid= model.use=scaled.cfg
  said scale dpo cross_entropy
}
