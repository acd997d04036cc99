#!/usr/bin/env bats
# What launchers leave in the environment.
load helpers

# launched VARIABLE=VALUE...
launched() { env "$@" apt-train -q -c "$CASES/mlp/run.cfg" -o run -s train.steps=1 --fresh; }

@test "a task of srun or torchrun says that it works alone" {
  run -0 launched SLURM_STEP_ID=0 SLURM_NTASKS=8 SLURM_STEP_NUM_TASKS=4 SLURM_PROCID=3
  said "warning: srun started 4 tasks" "--mpi=pmix"
  run -0 launched SLURM_STEP_ID=0 SLURM_NTASKS=8
  said "warning: srun started 8 tasks"
  run -0 launched WORLD_SIZE=2 LOCAL_RANK=0
  said "warning: torchrun started 2 tasks" "mpirun"
}

@test "another MPI's launcher is refused" {
  run -2 launched PMI_SIZE=4
  said "PMI_SIZE is 4" "another MPI"
  run -2 launched OMPI_COMM_WORLD_SIZE=2
  said "OMPI_COMM_WORLD_SIZE is 2"
  [ ! -e run ]
}

@test "one process, or mpirun, within an allocation is no mistake" {
  export SLURM_NTASKS=4 SLURM_PROCID=0
  run -0 launched
  [ -z "$output" ]
  run -0 launched SLURM_STEP_ID=4294967290 SLURM_STEP_NUM_TASKS=1
  [ -z "$output" ]
  export SLURM_STEP_NUM_TASKS=3 ASAN_OPTIONS=detect_leaks=0
  run -0 train two 2 mlp/run.cfg train.steps=1 --quiet
  [ -z "$output" ]
  run -0 mpirun --bind-to none -n 1 apt-train -q -c "$CASES/mlp/run.cfg" -o one -s train.steps=1
  [ -z "$output" ]
}

@test "a rank that never arrives ends the job" {
  local command=(apt-train -c "$CASES/mlp/run.cfg" -o run)
  APT_TRAIN_START_TIMEOUT=1s run -1 on 2 sleep 20 : -n 1 "${command[@]}"
  said "rank 2 waited 1 s for MPI to start" "APT_TRAIN_START_TIMEOUT"
  APT_TRAIN_START_TIMEOUT=soon run -1 launched PMI_RANK=0
  said "APT_TRAIN_START_TIMEOUT: write a time"
  [ ! -e run ]
}

@test "binding the threads to cores leaves a rank all of them" {
  local free
  unset OMP_NUM_THREADS
  run -0 apt-train plan -c "$CASES/gpt2/seeded.cfg" -n 1
  free=$(grep -oE '[0-9]+ threads' <<<"$output") || skip "this needs two cores"
  OMP_PROC_BIND=true run -0 apt-train plan -c "$CASES/gpt2/seeded.cfg" -n 1
  said "$free"
}
