#!/usr/bin/env bats
# Phases, skipped steps, budgets of tokens, epochs as intervals, and branches.
load helpers
load manual

# Gives the test its own run.cfg: AdamW, dropout and a shuffled mix of three sources.
write_run() {
  cp "$CASES"/mix/?.txt .
  cat >run.cfg <<'END'
model = { use = "gpt2"; vars = { vocab = 64; context = 10; width = 8; depth = 2; heads = 2; dropout = 0.1; }; };
data = { train = ({ path = "a.txt"; weight = 3; }, { path = "b.txt"; }, { path = "c.txt"; }); valid = "c.txt"; seq_len = 10; };
train = { steps = 12; batch = 4; };
optimizer = { lr = 0.01; };
END
}

# rows FOLDER FIRST [LAST]
rows() { jq -c "select(.step >= $2 and .step <= ${3:-1e9})" "$1/metrics.jsonl"; }

# Names, times and contents.
snapshot() { find "$1" -printf '%p %T@\n' -type f -exec cksum {} + | sort; }

@test "a phase is an amendment of the weights, wherever and however the run resumes" {
  write_run
  local phases='data.phases=({from=4;weights=[0,1,2];},{from=9;weights=[1,1,0];})'
  run -0 train whole 1 run.cfg "$phases"
  said "phases: weights (0, 1, 2) from step 4, weights (1, 1, 0) from step 9"
  train amended 1 run.cfg --stop-at=3
  train amended 1 run.cfg 'data.train=({path="b.txt";},{path="c.txt";weight=2;})' --amend --stop-at=8
  train amended 1 run.cfg 'data.train=({path="a.txt";},{path="b.txt";})' --amend
  same_bits whole amended
  train stopped 1 run.cfg --stop-at=3
  run -2 train stopped 1 run.cfg "$phases"
  said "data.phases (() to ({ from = 4;" --amend
  train stopped 1 run.cfg "$phases" --amend --stop-at=4
  train stopped 2 run.cfg "$phases" parallel.dp=2 --stop-at=10
  train stopped 1 run.cfg "$phases"
  same_to_rounding stopped whole
  apt-train inspect stopped --json | jq -e '.sources | map([.weight, .taken]) == [[1, 15], [1, 18], [0, 15]]'
}

@test "a skipped step takes its samples, and leaves the weights and their state" {
  write_run
  train plain 1 run.cfg --stop-at=3
  run -0 train run 1 run.cfg 'train.skip=("3-4",12)' checkpoint.every=1 checkpoint.keep=all
  said "skip:   no update in steps 3 to 4, 12"
  holds run 'map(select(.skipped).step) == [3, 4, 12]'
  agree <(rows run 1 3) <(rows plain 1) 0 0
  cmp run/step-0000000{2,4}/rank-00000.safetensors
  run -1 cmp run/step-0000000{4,5}/rank-00000.safetensors
  jq -e '.samples == 48 and (.updates | [.[]] | unique) == [9]' run/step-00000012/manifest.json
  train split 2 run.cfg 'train.skip=[12,3,4]' parallel.pp=2 --stop-at=3
  train split 1 run.cfg 'train.skip=("3-4",12)'
  same_to_rounding split run
  run -2 train plain 1 run.cfg train.skip=3 --amend
  said "train.skip names step 3" --from
}

@test "a step that is not finite can be skipped, and then moves no loss scale" {
  write_tensors x.safetensors '{"x":{"dtype":"BF16","shape":[3,1],"data_offsets":[0,6]}}' '\x80\x3f\x7f\x7f\0\x40'
  echo 'model = { layers = ({ name = "fc"; op = "linear"; in = "x"; size = 1; }, { op = "mse"; in = ["fc", "x"]; }); };
    data = { train = "x.safetensors"; shuffle = false; }; train = { steps = 3; batch = 1; }; optimizer = { lr = 0.1; };' >run.cfg
  run -1 train run 1 run.cfg checkpoint.every=1
  said "at step 2" "not finite"
  train run 1 run.cfg train.skip=2 --amend
  holds run 'map(.loss | type) == ["number", "null", "number"]'
  train half 1 run.cfg train.skip=2 amp.level=O2 amp.dtype=fp16 amp.loss_scale=8
  holds half 'map([.loss_scale, .skipped]) == [[8, false], [8, true], [8, false]]'
  run -2 train tokens 1 run.cfg train.tokens=9
  said "train.tokens cannot be counted"
}

@test "a budget of tokens is those steps, to plan too, and outlasts another batch" {
  write_run
  train steps 1 run.cfg optimizer.schedule=cosine optimizer.warmup=0.2
  local tokens=(train.tokens=441 optimizer.schedule=cosine optimizer.warmup=0.2)
  run -0 train run 1 run.cfg "${tokens[@]}" --stop-at=4
  said "tokens: a budget of 441, at 40 a step"
  cp -R run doubled
  train run 1 run.cfg "${tokens[@]}"
  same_bits run steps
  train doubled 1 run.cfg "${tokens[@]}" train.batch=8 --amend --stop-at=6
  train doubled 1 run.cfg "${tokens[@]}" train.batch=8
  holds doubled 'length == 8 and .[7].lr == 0'
  apt-train plan -c run.cfg -n 2 -s train.tokens=441 --json | jq -e '.steps == 12'
  run -0 apt-train plan -c run.cfg -n 2 -s train.tokens=441 -s train.skip=5
  said "run " "for 12 steps"
  said "skip     no update in step 5"
  run -2 apt-train plan -c run.cfg -n 2 -s train.skip=13
  said "train.skip names step 13"
}

@test "a budget of epochs outlasts another batch, and says how much of it other data has left" {
  write_run
  local epochs=(data.train=a.txt train.epochs=2 eval.every=epoch) # 62 samples
  train run 1 run.cfg "${epochs[@]}" train.batch=2 --stop-at=10
  run -0 train smaller 1 run.cfg "${epochs[@]}" train.batch=1 --from=run
  holds smaller 'map(select(.valid_loss).step) == [21, 52]'
  run -0 train other 1 run.cfg "${epochs[@]}" data.train=b.txt --from=run
  said "epochs: a budget of 2" "the 20 samples of earlier steps"
  run -0 train run 1 run.cfg "${epochs[@]}" train.batch=10 --amend --stop-at=12
  said "15 steps of 10 samples, or 2.26 epochs"
  train run 1 run.cfg "${epochs[@]}" train.batch=10
  holds run 'map(select(.valid_loss).step) == [12, 15]'
}

@test "each epoch's last step is validated and saved, and other data starts its own epochs" {
  write_run
  local epochs=(eval.every=epoch checkpoint.every=epoch checkpoint.keep=all train.batch=10)
  run -0 train run 1 run.cfg "${epochs[@]}" data.train=a.txt train.epochs=3 --stop-at=5
  said "epoch:  3.1 steps, and then a validation and a checkpoint"
  train run 1 run.cfg "${epochs[@]}" data.train=a.txt train.epochs=3
  holds run 'map(select(.valid_loss).step) == [4, 7, 10]'
  [ "$(echo run/step-* | sed 's/run.step-0*//g')" = "4 5 7 10" ]
  train other 1 run.cfg "${epochs[@]}" data.train=b.txt --from=run/step-00000004
  holds other 'map(select(.valid_loss).step) == [7, 9, 11, 12]'
}

@test "a branch is the run that had its settings all along, resumes, and leaves its parent alone" {
  write_run
  local cool=(optimizer.schedule=wsd optimizer.decay_steps=5 train.steps=9 eval.every=2 checkpoint.best=true)
  train whole 1 run.cfg "${cool[@]}"
  train trunk 1 run.cfg checkpoint.every=4 eval.every=1 checkpoint.best=true checkpoint.keep=all
  snapshot trunk >before
  run -0 train branch 1 run.cfg "${cool[@]}" --from=trunk/step-00000004 --stop-at=5
  said "changing" "train.steps (12 to 9)" "optimizer.schedule (constant to wsd)"
  said "from:   step 4, in /" /trunk/step-00000004
  [[ $output != *jump* && $output != *best:* ]]
  run -0 train branch 1 run.cfg "${cool[@]}" --from=trunk/step-00000004 --stop-at=7
  said "resuming from" branch/step-00000005
  run -2 train branch 1 run.cfg "${cool[@]}" --from=trunk/step-00000008
  said "did not start from trunk/step-00000008" --fresh
  train split 2 run.cfg "${cool[@]}" --from=trunk/step-00000004/ parallel.mp=2
  agree split/metrics.jsonl <(rows whole 5) 1e-5 2e-5
  ln -s trunk link
  for from in trunk link/ trunk/step-00000004/ link/step-00000004 trunk/step-00000099; do
    run -2 train trunk 1 run.cfg --from="$from" --fresh
    said "give -o a new folder"
  done
  run -2 train trunk/step-00000004/a/b 1 run.cfg --from=trunk/step-00000004
  said "inside one"
  snapshot trunk | diff - before
  rm -r trunk
  train branch 1 run.cfg "${cool[@]}" --from=trunk/step-00000004
  agree branch/metrics.jsonl <(rows whole 5) 0 0
  cmp {branch,whole}/step-00000009/rank-00000.safetensors
  apt-train inspect branch --json | jq -e '.parent.step == 4 and .amendments[0].after_step == 4'
}

@test "a branch of a run folder stays with its checkpoint while the parent goes on" {
  write_run
  train trunk 1 run.cfg --stop-at=2
  train branch 1 run.cfg --from=trunk --stop-at=3
  train trunk 1 run.cfg checkpoint.keep=1 --stop-at=6
  train branch 1 run.cfg --from=trunk --stop-at=6
  agree branch/metrics.jsonl <(rows trunk 3) 0 0
  train branch 1 run.cfg --from=trunk --fresh
  holds branch 'map(.step) == [range(7; 13)]'
}

@test "every format can be branched from, and a mix of format 2 from each source's place" {
  for format in 1 2 3; do
    train "$format" 1 mlp/run.cfg --from="$CASES/mlp/format-$format/step-00000004"
    agree "$format/metrics.jsonl" <(sed 1,4d "$CASES/mlp/expected.jsonl") 1e-5 2e-5
  done
  train tied 1 released/tied.cfg --from="$CASES/released/tied"
  agree tied/metrics.jsonl <(sed 1,3d "$CASES/released/tied.jsonl") 1e-5 2e-5
  run -0 train longer 1 released/tied.cfg --from="$CASES/released/tied" train.tokens=320
  said "will jump from 0.28 at step 3 to 0.256 at step 4"
  cp -R "$CASES"/mix/* .
  train mix 1 run.cfg 'data.train=({path="c.txt";},{path="b.txt";})' --from=format-2/step-00000020 --stop-at=21
  apt-train inspect mix --json | jq -e '.sources | map(.taken) == [4, 7, 10]'
}

@test "a branch that cannot be is refused, and makes no folder" {
  write_run
  train trunk 1 run.cfg
  refused() {
    run -2 train branch 1 run.cfg "${@:2}"
    said "$1"
    [ ! -e branch ]
  }
  refused "no step is left for a branch" --from=trunk
  refused "give --stop-at a later step" --from=trunk train.steps=20 --stop-at=5
  refused "a branch must keep the model" --from=trunk train.steps=20 model.vars.width=4
  refused "does not exist" --from=trunk/step-00000004
  refused "set model.load" --from="$CASES/hf/gpt2"
  refused "--from is empty" --from=
  cp -R trunk other
  run -2 train other 1 run.cfg --from=trunk
  said "did not start from trunk;"
  echo >>trunk/step-00000012/rank-00000.safetensors
  refused rank-00000.safetensors --from=trunk/step-00000012 train.steps=20
}

@test "an extension says that the rate will jump: when refused, when planned and when made" {
  write_run
  local jump="from 0 at step 12 to 0.0035 at step 13"
  train run 1 run.cfg optimizer.schedule=linear
  run -2 train run 1 run.cfg optimizer.schedule=linear train.steps=20
  said "With --amend the learning rate will jump $jump"
  run -0 apt-train plan -c run.cfg -n 1 -s optimizer.schedule=linear -s train.steps=20 --from run
  said "$jump"
  said "for 8 more steps"
  run -0 train run 1 run.cfg optimizer.schedule=linear train.steps=20 --amend
  said "note:" "$jump"
  holds run '(.[12].lr / 0.0035 - 1 | fabs) < 1e-9'
}

@test "the manual's cooldown, skipped spike and extension do what it says" {
  copy_configs
  echo 'extends = "shipped.cfg"; model = { vars = { width = 4; depth = 1; heads = 1; }; };
    data = { seq_len = 2; }; train = { batch = 2; };' >gpt.cfg
  examples "$SOURCE/man/apt-train-control.7" | try 2>log
  grep -F "$(grep '^note: ' "$SOURCE/man/apt-train-control.7")" log
  holds runs/cool '.[0].step == 801 and .[0].lr < 2e-3 and .[199].lr == 2e-4 and length == 300'
  agree <(rows runs/mended 1 641) <(rows runs/trunk 601 641) 0 0
  differ <(rows runs/mended 642) <(rows runs/trunk 642)
  holds runs/mended 'map(select(.skipped).step) == [range(641; 661)]'
}
