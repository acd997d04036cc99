#!/usr/bin/env bats
# Data that changes under a job, and tensors that are unfit to train on.
load helpers

write_run_file() {
  seq 1000 1400 >a.txt
  seq 2000 2400 >b.txt
  cp b.txt b.old
  tr 0-9 1-90 <b.txt >b.new
  cat >run.cfg <<'END'
model = { use = "llama"; vars = { vocab = 256; width = 8; depth = 1; heads = 2; ffn = 8; }; };
data = { train = ["a.txt", "b.txt"]; seq_len = 8; };
train = { steps = 1000000; batch = 4; };
optimizer = { lr = 1e-3; };
END
}

# meanwhile STATUS RANKS SCRIPT [SETTING]...: runs the script while a job is held in mid-run. A job
# that survives, with status 3, is stopped 100 steps on. Its messages are left in $output.
meanwhile() {
  local expected=$1 ranks=$2 script=$3 status=0
  shift 3
  train run "$ranks" run.cfg "$@" 2>log &
  await has_rows run 3
  rank_pids | xargs kill -STOP
  eval "$script"
  rank_pids | xargs kill -CONT
  if [ "$expected" = 3 ]; then
    await has_rows run $(($(wc -l <run/metrics.jsonl) + 100))
    touch run/STOP
  fi
  wait $! || status=$?
  output=$(<log)
  echo "$output"
  [ "$status" = "$expected" ]
}

# saw_old_data RANKS [SETTING]...: every step is saved, and is that of a job that was left alone.
saw_old_data() {
  local ranks=$1 steps
  shift
  steps=$(wc -l <run/metrics.jsonl)
  cp b.old b.txt
  train alone "$ranks" run.cfg "$@" --stop-at="$steps"
  cmp {run,alone}/"$(printf step-%08d "$steps")"/rank-00000.safetensors
}

with_few_descriptors() {
  ulimit -n 40
  "$@"
}

@test "a job keeps a file that is replaced, and says so" {
  write_run_file
  meanwhile 3 1 'mv b.new b.txt'
  said "warning: b.txt has been replaced"
  saw_old_data 1
}

@test "a job outlives a touch, a new mode, a link, and the removal of its cache" {
  write_run_file
  meanwhile 3 1 'touch a.txt; chmod 600 b.txt; ln b.txt link'
  [[ $output != *warning* ]]
  rm -r run
  meanwhile 3 1 'rm -r cache' data.tokenizer=chars
  saw_old_data 1 data.tokenizer=chars
}

@test "a file rewritten in place stops every rank with the last sound step saved" {
  write_run_file
  meanwhile 1 2 'dd if=b.new of=b.txt conv=notrunc status=none' parallel.pp=2
  said "b.txt: it changed while the job was reading it" "which is saved in"
  run -2 train run 1 run.cfg
  said "data.train (other contents)"
  saw_old_data 2 parallel.pp=2
}

@test "examples whose cache entry is cut short stop every rank" {
  write_run_file
  seq 40 | jq -c '{prompt: "q\(.)", completion: "a\(. * .)"}' >rows.jsonl
  meanwhile 1 2 'truncate -s 200 cache/*.ids' data.train=rows.jsonl parallel.pp=2
  said ".ids: it changed while the job was reading it" "which is saved in"
  train run 1 run.cfg data.train=rows.jsonl --stop-at=$(($(wc -l <run/metrics.jsonl) + 1))
}

@test "validation data that changes leaves its validation due" {
  write_run_file
  # A change just after a validation is found by the next step's read, so keep them far apart.
  local settings=(data.train=a.txt data.valid=b.txt eval.every=1000 eval.samples=8)
  meanwhile 1 1 'truncate -s 100 b.txt' "${settings[@]}"
  said "b.txt: it changed" "from 2005 bytes to 100"
  holds run '.[-1] | .step % 1000 == 0 and .valid_loss == null'
  cp b.old b.txt
  train run 1 run.cfg "${settings[@]}" --stop-at=1
  holds run '.[-1].valid_loss | type == "number"'
}

@test "of more files than descriptors, one that is replaced stops the job" {
  write_run_file
  split -n 60 --additional-suffix=.txt a.txt a-
  with_few_descriptors meanwhile 1 1 'mv b.new b.txt' 'data.train=["a-*.txt","b.txt"]'
  said "b.txt: it changed while the job was reading it"
  saw_old_data 1 'data.train=["a-*.txt","b.txt"]'
}

@test "ranks whose copies of the data differ are refused" {
  write_run_file
  local job=(apt-train -c run.cfg -o "$PWD/run" -s train.steps=1)
  mkdir other
  cp run.cfg a.txt other
  cp b.new other/b.txt
  run -2 on 2 "${job[@]}" : -n 1 -wdir other "${job[@]}"
  said "ranks 0 and 2 read different data"
}

@test "tensors without any target are refused, to train, validate or score on" {
  write_tensors half.safetensors '{"tokens":{"dtype":"I8","shape":[2,1],"data_offsets":[0,2]},
    "targets":{"dtype":"I8","shape":[2,1],"data_offsets":[2,4]}}' '\1\1\1\234'
  write_tensors none.safetensors '{"tokens":{"dtype":"I8","shape":[1,1],"data_offsets":[0,1]},
    "targets":{"dtype":"I8","shape":[1,1],"data_offsets":[1,2]}}' '\1\234'
  run -2 train run 2 masked/run.cfg data.train=none.safetensors data.valid=half.safetensors
  said "none.safetensors has no target for training"
  run -2 train run 1 masked/run.cfg data.train=half.safetensors data.holdout=0.5
  said "half.safetensors has no target for validation"
  run -2 apt-train eval -c "$CASES/masked/run.cfg" -s data.valid=none.safetensors
  said "none.safetensors has no target for validation"
  train run 1 masked/run.cfg 'data.train=["none.safetensors","half.safetensors"]' data.valid=half.safetensors
}

@test "a NaN or an infinity in tensors is refused with its row" {
  local header='{"x":{"dtype":"BF16","shape":[3,2],"data_offsets":[0,12]},
    "y":{"dtype":"BF16","shape":[3,1],"data_offsets":[12,18]}}' zero='\0\0'
  cat >run.cfg <<'END'
model = { layers = ({ op = "linear"; in = "x"; size = 1; }, { op = "mse"; in = ["linear", "y"]; }); };
data = { train = "rows.safetensors"; };
train = { steps = 1; batch = 1; };
optimizer = { lr = 0.1; };
END
  write_tensors rows.safetensors "$header" "$zero$zero$zero$zero$zero\\300\\177$zero$zero$zero"
  run -2 train run 2 run.cfg
  said "rows.safetensors: row 2 of x holds a NaN"
  write_tensors rows.safetensors "$header" "$zero$zero$zero$zero$zero$zero$zero\\200\\377$zero"
  run -2 train run 1 run.cfg
  said "rows.safetensors: row 1 of y holds an infinity"
}
