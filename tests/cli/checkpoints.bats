#!/usr/bin/env bats
# Saving, resuming, stopping, and faults.
load helpers

@test "a resume after every step, across epochs, gives the same bits" {
  train whole 1 gpt2/seeded.cfg
  for step in 1 2 3 4 5 6 7 8 9 10; do train parts 1 gpt2/seeded.cfg --stop-at="$step"; done
  same_bits parts whole
  cmp {whole,parts}/step-00000010/rank-00000.safetensors
  [ "$(echo parts/step-*)" = "parts/step-00000008 parts/step-00000009 parts/step-00000010" ]
}

@test "a checkpoint resumes under any layout" {
  train run 3 llama/run.cfg parallel.mp=3 --stop-at=3
  train run 4 llama/run.cfg parallel.dp=2 parallel.pp=2 parallel.zero=3 --stop-at=6
  run -0 train run 1 llama/run.cfg
  said "resuming from" "after step 6"
  agree run/metrics.jsonl "$CASES/llama/expected.jsonl" 1e-5 2e-5
}

@test "a checkpoint of every format still resumes" {
  for format in 1 2 3 3-indexed; do
    cp -R "$CASES/mlp/format-$format" "$format"
    run -0 train "$format" 1 mlp/run.cfg
    said "resuming from" "after step 4"
    agree "$format/metrics.jsonl" "$CASES/mlp/expected.jsonl" 1e-5 2e-5
  done
  apt-train inspect 1 --json | jq -e '.format == 3'
  apt-train inspect 2 --json | jq -e '.amendments == [{after_step: 2, changes: "train.steps (9 to 10)"}]'
}

@test "an attached file is verified" {
  cp -R "$CASES/mlp/format-2" run
  apt-train inspect run --json | jq -e '.attachments == {"generation_config.json": 3}'
  echo '[]' >run/step-00000004/generation_config.json
  run -2 apt-train inspect run
  said "generation_config.json" "checksum is wrong"
}

@test "a finished run is left as it is" {
  train run 1 mlp/run.cfg
  cp -R run before
  run -0 train run 1 mlp/run.cfg
  said "done after step 10"
  diff -r run before
}

@test "changed settings, model or data are refused by name, and nothing is touched" {
  train run 1 gpt2/seeded.cfg --stop-at=2
  cp -R run before
  run -2 train run 2 gpt2/seeded.cfg optimizer.lr=5e-4 model.vars.dropout=0
  said "optimizer.lr (0.001 to 0.0005)" "model.vars.dropout (0.1 to 0)" "--amend" "--fresh"
  cp "$CASES/gpt2/train.bin" moved.bin
  head -c 1000 moved.bin >shorter.bin
  run -2 train run 1 gpt2/seeded.cfg data.train=shorter.bin
  said "data.train (other contents)"
  diff -r run before
  train run 1 gpt2/seeded.cfg data.train=moved.bin eval.every=3 --stop-at=3
}

@test "--amend goes on and is recorded, and --fresh deletes nothing" {
  train run 1 mlp/run.cfg
  train run 1 mlp/run.cfg train.steps=12 optimizer.lr=0.05 --amend
  holds run 'length == 12 and .[9].lr == 0.1 and .[10].lr == 0.05'
  train run 1 mlp/run.cfg train.steps=14 optimizer.lr=0.05 --amend --stop-at=13
  train run 1 mlp/run.cfg train.steps=14 optimizer.lr=0.05
  run -0 apt-train inspect run
  said "amended after step 10" "train.steps (10 to 12)" "optimizer.lr (0.1 to 0.05)"
  said "amended after step 12: train.steps (12 to 14)"
  train run 1 mlp/run.cfg train.steps=2 --fresh
  holds run 'length == 2'
  holds run/earlier-1 'length == 14'
  apt-train inspect run/earlier-1 --json | jq -e '.step == 14'
}

@test "a damaged checkpoint is named and passed over, and never means a fresh start" {
  train whole 1 mlp/run.cfg
  train run 1 mlp/run.cfg checkpoint.every=2 --stop-at=6
  flip_a_byte run/step-00000006/rank-00000.safetensors
  sed -i 's/"samples": 64/"samples": 65/' run/step-00000004/manifest.json
  cp -R run lost
  run -0 train run 1 mlp/run.cfg
  said "step-00000006/rank-00000.safetensors" "damaged"
  said "step-00000004/manifest.json" "damaged"
  same_bits run whole
  [ -d run/step-00000006.damaged-1 ]
  rm lost/step-00000002/rank-00000.safetensors
  run -2 train lost 1 mlp/run.cfg
  said "no checkpoint here is sound"
  mv whole/step-000000{10,11}
  run -2 train whole 1 mlp/run.cfg
  said "step-00000011" "rename it" "step-00000010"
}

@test "a job that is killed again and again ends with the same bits" {
  local settings=(train.steps=1000000 train.batch=2 checkpoint.keep=1 parallel.pp=2) rows=0
  for _ in 1 2 3; do
    train run 2 gpt2/seeded.cfg "${settings[@]}" checkpoint.every=1 2>>log &
    await has_rows run $((rows + 4))
    rank_pids | xargs kill -KILL
    wait $! || true
    rows=$(wc -l <run/metrics.jsonl)
  done
  train run 2 gpt2/seeded.cfg "${settings[@]}" --stop-at=$((rows + 1))
  train whole 2 gpt2/seeded.cfg "${settings[@]}" --stop-at=$((rows + 1))
  same_bits run whole
  [ "$(grep -c "resuming from" log)" = 2 ]
  [ "$(cd run && echo step-*)" = "$(cd whole && echo step-*)" ]
}

# stop_with STATUS COMMAND...: runs the command once a long job is under way.
stop_with() {
  local expected=$1 status=0
  shift
  train run 2 gpt2/seeded.cfg train.steps=1000000 &
  await has_rows run 2
  "$@"
  wait $! || status=$?
  [ "$status" = "$expected" ]
  holds run "length == $(apt-train inspect run --json | jq .step)"
}

signal_last_rank() { kill "-$1" "$(rank_pids | tail -1)"; }

@test "SIGUSR1 to one rank saves and asks to be run again" {
  stop_with 75 signal_last_rank USR1
}

@test "SIGINT saves and stops" {
  stop_with 3 signal_last_rank INT
}

@test "the STOP file saves and stops, and is removed" {
  stop_with 3 touch run/STOP
  [ ! -e run/STOP ]
}

@test "the time limit saves and asks to be run again" {
  run -75 train run 1 gpt2/seeded.cfg train.steps=1000000 train.time_limit=1s
  said "stopped by the time limit"
  apt-train inspect run
}

@test "checkpoints may go by time, and the best is kept" {
  train timed 1 mlp/run.cfg checkpoint.every=0.000001s checkpoint.keep=all
  [ -d timed/step-00000009 ]
  head -c 200 /dev/zero >unlike-training.bin
  train run 1 gpt2/seeded.cfg data.valid=unlike-training.bin train.steps=60 optimizer.lr=0.01 eval.every=5 checkpoint.best=true checkpoint.keep=1
  best=$(jq -s 'map(select(.valid_loss)) | min_by(.valid_loss).step' run/metrics.jsonl)
  [ "$(echo run/step-*)" = "run/$(printf step-%08d "$best") run/step-00000060" ]
}

@test "a frozen rank ends the job, which names the step and the peer" {
  local status=0
  train run 2 gpt2/seeded.cfg train.steps=1000000 parallel.mp=2 train.timeout=2 2>log &
  await has_rows run 2
  signal_last_rank STOP
  wait $! || status=$?
  [ "$status" = 1 ]
  grep -E "at step [0-9]+, rank . waited 2 s for (rank . to exchange|the other ranks to)" log
}

@test "a second job in the same folder is refused" {
  train run 1 gpt2/seeded.cfg train.steps=1000000 &
  await has_rows run 1
  run -2 train run 1 gpt2/seeded.cfg train.steps=1000000
  said "another job"
  touch run/STOP
  wait $! || true
}

with_small_files() {
  ulimit -f 100
  "$@"
}

@test "a failed write names the path, and leaves the older checkpoint whole" {
  train run 1 gpt2/seeded.cfg checkpoint.keep=1 --stop-at=2
  run -1 with_small_files train run 1 gpt2/seeded.cfg checkpoint.keep=1
  said "step-00000010.partial/rank-00000.safetensors" "cannot write"
  [ "$(echo run/step-*)" = run/step-00000002 ]
  train run 1 gpt2/seeded.cfg
  holds run 'map(.step) == [range(1; 11)]'
}

@test "pruning neither follows a link nor stops the run" {
  train first 1 mlp/run.cfg --stop-at=4
  mkdir branch
  ln -s ../first/step-00000004 branch/
  train branch 1 mlp/run.cfg checkpoint.keep=1 --stop-at=5
  apt-train inspect first
  mkdir branch/step-00000005/notes
  run -0 train branch 1 mlp/run.cfg checkpoint.keep=1 --stop-at=6
  said "warning" "notes"
  train branch 1 mlp/run.cfg
  run -2 train first/step-00000004 1 mlp/run.cfg
  said "this is a checkpoint"
}

@test "starting weights are compared by their contents, and may be gone" {
  cp "$CASES/mlp/weights.safetensors" start.safetensors
  train run 1 mlp/run.cfg --stop-at=1
  train run 1 mlp/run.cfg model.load=start.safetensors --stop-at=2
  flip_a_byte start.safetensors
  run -2 train run 1 mlp/run.cfg model.load=start.safetensors
  said "model.load (other contents)"
  rm start.safetensors
  train run 1 mlp/run.cfg model.load=start.safetensors
}

@test "optimizer state that --amend adds starts as a new run's does" {
  local adam=(optimizer.type=adamw optimizer.lr=0.01 train.batch=50)
  train run 1 mlp/run.cfg train.batch=50 --stop-at=7
  train fresh 1 mlp/run.cfg "${adam[@]}" model.load=run train.steps=3
  train run 1 mlp/run.cfg "${adam[@]}" --amend
  cmp {run/step-00000010,fresh/step-00000003}/rank-00000.safetensors
  run -2 train run 1 mlp/run.cfg train.steps=5 --amend
  said "no step is left to amend"
}

@test "a best score on other samples is forgotten" {
  local best=(checkpoint.best=true checkpoint.keep=1 eval.every=1)
  train run 1 mlp/run.cfg "${best[@]}" eval.samples=1 --stop-at=3
  run -0 train run 1 mlp/run.cfg "${best[@]}"
  said "best: valid" "$(printf step-%08d "$(jq -s '.[3:] | min_by(.valid_loss).step' run/metrics.jsonl)")"
}

@test "a STOP file from before the start counts" {
  mkdir run
  touch run/STOP
  run -3 train run 1 mlp/run.cfg
  holds run 'length == 1'
}

@test "a signal with no checkpoints to resume from is a failure" {
  local status=0
  train run 1 gpt2/seeded.cfg train.steps=1000000 checkpoint.keep=none &
  await has_rows run 1
  signal_last_rank TERM
  wait $! || status=$?
  [ "$status" = 1 ]
}

@test "the manual's Slurm script passes the signal on, and requeues until the run is done" {
  local status=0
  sed -n '/^#!.bin.bash/,/^exit/p' "$SOURCE/man/apt-train-cluster.7" >job.sh
  printf '#!/bin/sh\necho "$@" >>requests\n' >scontrol
  chmod +x scontrol
  export PATH=$PWD:$PATH SLURM_JOB_ID=7 ASAN_OPTIONS=detect_leaks=0
  sed -i "s|^mpirun |mpirun -n 2 |; s|-o run|-o $PWD/run|" job.sh
  echo "extends = \"$CASES/gpt2/seeded.cfg\"; train = { steps = 1000000; };" >run.cfg
  bash job.sh &
  await has_rows run 2
  kill -USR1 $!
  wait $! || status=$?
  [ "$status" = 75 ]
  [ "$(cat requests)" = "requeue 7" ]
  touch run/STOP
  run -3 bash job.sh
  said "resuming from"
  [ "$(cat requests)" = "requeue 7" ]
}

@test "settings in UTF-16 with CRLF, under paths with spaces and accents, give the same run" {
  mkdir "mes données"
  cp "$CASES"/mlp/*.safetensors "mes données"
  mv "mes données"/{train,"entraîné 😀"}.safetensors
  sed 's/train.safetensors/entraîné 😀.safetensors/; s/$/\r/' "$CASES/mlp/run.cfg" | iconv -f UTF-8 -t UTF-16 >"mes données/été.cfg"
  train "essai n°1" 1 "mes données/été.cfg" --stop-at=4
  train "essai n°1" 1 "mes données/été.cfg"
  agree "essai n°1/metrics.jsonl" "$CASES/mlp/expected.jsonl" 1e-5 2e-5
}

@test "one seed gives the same weights on every mesh, and a checkpoint keeps their bits" {
  local still=(train.steps=1 optimizer.type=sgd optimizer.lr=1e-300)
  train one 1 gpt2/seeded.cfg "${still[@]}"
  train many 6 gpt2/seeded.cfg "${still[@]}" parallel.mp=3 parallel.dp=2 parallel.zero=3
  train gathered 1 gpt2/seeded.cfg "${still[@]}" model.load=many train.seed=2
  cmp {one,gathered}/step-00000001/rank-00000.safetensors
}

@test "another tokenizer is refused on resuming" {
  local settings=(data.train=text.txt data.valid= data.format=text model.vars.vocab=256)
  seq 200 >text.txt
  train run 1 gpt2/seeded.cfg "${settings[@]}" data.tokenizer=chars --stop-at=1
  run -2 train run 1 gpt2/seeded.cfg "${settings[@]}" data.tokenizer=bytes
  said "data.tokenizer" "chars"
}

@test "a model with other parameters is refused, also with --amend" {
  train run 1 gpt2/seeded.cfg --stop-at=1
  run -2 train run 1 gpt2/seeded.cfg model.vars.width=24
  said "another model" model.vars.width --fresh
  [[ $output != *--amend* ]]
  run -2 train run 1 gpt2/seeded.cfg model.vars.depth=1 --amend
  said "another model" model.vars.depth
}

@test "an interrupt that also ends the log's reader still saves" {
  train run 1 gpt2/seeded.cfg train.steps=1000000 2>&1 | head -1 &
  await has_rows run 2
  signal_last_rank INT
  await eval '! rank_pids'
  holds run "length == $(apt-train inspect run --json | jq .step)"
}

@test "a checkpoint or run folder that cannot be opened is neither damaged nor absent" {
  train run 1 mlp/run.cfg checkpoint.every=2 --stop-at=4
  mv run/step-00000004/manifest.json .
  ln -s manifest.json run/step-00000004/manifest.json # a loop, which stops even root
  run -2 train run 1 mlp/run.cfg
  said "step-00000004/manifest.json" "cannot read"
  [ "$(echo run/step-*)" = "run/step-00000002 run/step-00000004" ]
  ln -s loop loop
  run -2 train loop 1 mlp/run.cfg
  said "loop" "cannot list"
}

@test "a run folder that the ranks do not share is refused at the start" {
  local job=(apt-train -c "$CASES/mlp/run.cfg" -o run -s train.timeout=6)
  mkdir a b
  run -2 on 2 -wdir a "${job[@]}" : -n 1 -wdir b "${job[@]}"
  said "cannot write in rank 0's run folder"
}

@test "ranks that find different checkpoints to load are refused" {
  local job=(apt-train eval old -c "$CASES/mlp/run.cfg")
  train a/old 1 mlp/run.cfg --stop-at=1
  train b/old 1 mlp/run.cfg --stop-at=2
  run -2 on 2 -wdir a "${job[@]}" : -n 1 -wdir b "${job[@]}"
  said "ranks 0 and 2 found different checkpoints"
}

@test "rubbish after the last row of the metrics is dropped" {
  train run 1 mlp/run.cfg --stop-at=2
  printf '\0\0\0ss": 1}\n' >>run/metrics.jsonl
  train run 1 mlp/run.cfg --stop-at=3
  holds run 'map(.step) == [1, 2, 3]'
}
