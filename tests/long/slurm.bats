#!/usr/bin/env bats
# The script of apt-train-cluster(7) under a real Slurm of two nodes. All daemons run from the test's
# folder, in a network namespace that has only loopback. This needs root, iproute2, and Debian's
# munge, slurmctld, slurmd and slurm-client. Most of its minutes go in waiting for Slurm's clock.
# shellcheck disable=SC2154 # Bats sets output
load ../cli/helpers
load needs

space=apt-train-slurm-$$ page=$SOURCE/man/apt-train-cluster.7

inside() { ip netns exec "$space" "$@"; }

# daemon HOST COMMAND...: a host name of its own keeps Open MPI from sharing memory with the other node.
daemon() {
  # shellcheck disable=SC2016 # the inner shell expands them
  inside unshare --uts sh -c 'mount --bind hosts /etc/hosts && hostname "$0" && exec "$@"' "$@" \
    >>daemons.log 2>&1 3>&- &
}

nodes_are_idle() { [ "$(inside sinfo --noheader --format '%D %t')" = "2 idle" ]; }
daemons_have_settled() { grep fatal daemons.log || nodes_are_idle; }

setup() {
  needs root ip munged slurmctld slurmd sbatch
  cd "$BATS_TEST_TMPDIR" || return
  export SLURM_CONF=$PWD/slurm.conf APT_TRAIN_CACHE=$PWD/cache TMPDIR=$PWD ASAN_OPTIONS=detect_leaks=0
  export OMPI_MCA_btl=self,vader,tcp OMPI_MCA_btl_tcp_if_include=lo OMPI_MCA_mpi_yield_when_idle=1
  ip netns add "$space"
  ip -n "$space" link set lo up
  # Slurm resolves no name on a host whose only address is 127.0.0.1.
  ip -n "$space" address add 127.0.0.2/8 dev lo
  echo '127.0.0.1 localhost head node1 node2' >hosts
  # Version 2 of this plugin would ask the host's systemd for a control group.
  echo 'CgroupPlugin=cgroup/v1' >cgroup.conf
  # A requeued job waits until its credential has expired, by default for two minutes.
  cat >slurm.conf <<END
ClusterName=test
SlurmctldHost=head(127.0.0.1)
AuthInfo=socket=$PWD/munge.socket,cred_expire=5
StateSaveLocation=$PWD/state
SlurmdSpoolDir=$PWD/spool-%n
SlurmctldPidFile=$PWD/slurmctld.pid
SlurmdPidFile=$PWD/slurmd-%n.pid
TmpFS=$PWD/spool-%n
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
TaskPlugin=task/affinity
SelectType=select/cons_tres
SelectTypeParameters=CR_Core
SchedulerParameters=sched_interval=1,batch_sched_delay=0
SlurmdParameters=config_overrides
NodeName=node[1-2] NodeAddr=127.0.0.1 Port=[7001-7002] CPUs=2
PartitionName=all Nodes=ALL Default=YES
END
  mungekey --create --keyfile munge.key
  daemon head munged --foreground --force --key-file munge.key --socket "$PWD/munge.socket" \
    --pid-file munged.pid --seed-file munged.seed
  await test -S munge.socket
  daemon head slurmctld -D
  daemon node1 slurmd -D -N node1
  daemon node2 slurmd -D -N node2
  await daemons_have_settled
  nodes_are_idle

  sed -n '/^#!.bin.bash/,/^exit/p' "$page" >mpirun.sh
  sed "/^mpirun /c $(sed -n 's/^\.Dl srun/srun/p' "$page")" mpirun.sh >srun.sh
  echo "extends = \"$CASES/gpt2/seeded.cfg\"; train = { steps = 150; micro_batches = 2; };
    parallel = { dp = 2; zero = 1; };" >run.cfg
}

empty_namespace() {
  ip netns pids "$space" | xargs -r kill -KILL
  [ -z "$(ip netns pids "$space")" ]
}

teardown() {
  [ -z "$BATS_TEST_SKIPPED" ] || return 0
  tail -n 40 daemons.log slurm-*.out || true
  await empty_namespace
  ip netns delete "$space"
}

# submit SCRIPT: sets $job. With 11 minutes, the script's signal is due within the first.
submit() { job=$(inside sbatch --parsable --ntasks-per-node=1 --cpus-per-task=2 --time=11 "$1"); }

# job_has FIELD=VALUE...
job_has() {
  local fields field
  fields=$(inside scontrol --oneliner show job "$job")
  for field in "$@"; do [[ " $fields " == *" $field "* ]] || return; done
}

ranks() { ip netns pids "$space" | xargs ps -o pid=,comm= -p | awk '$2 == "apt-train" { print $1 }'; }

# signal_is_pending PID: bit 9 of the mask is SIGUSR1.
signal_is_pending() { (("0x$(awk '$1 == "ShdPnd:" { print $2 }' "/proc/$1/status")" >> 9 & 1)); }

# Once the job has taken a step, its ranks are frozen until Slurm's signal has reached them. So the
# run cannot end too soon, however fast the machine is.
run_into_the_time_limit() {
  local pids pid
  await has_rows run $((rows + 1))
  mapfile -t pids < <(ranks)
  kill -STOP "${pids[@]}"
  [ "${#pids[@]}" = 2 ]
  # Slurm looks at its time limits twice a minute.
  for pid in "${pids[@]}"; do await signal_is_pending "$pid" || await signal_is_pending "$pid"; done
  kill -CONT "${pids[@]}"
  await job_has JobState=PENDING
  rows=$(wc -l <run/metrics.jsonl)
  [ -d "$(printf run/step-%08d "$rows")" ]
}

# is_requeued SCRIPT TIMES
is_requeued() {
  local round rows=0
  submit "$1"
  for ((round = 0; round < $2; round++)); do run_into_the_time_limit; done
  await job_has JobState=COMPLETED
  job_has ExitCode=0:0 "Restarts=$2" NumNodes=2
  [ "$(grep -c '^resuming from' "slurm-$job.out")" = "$2" ]
  run -1 grep -E '^(warning|note):' "slurm-$job.out"
  train unbroken 2 run.cfg
  identical run unbroken
}

@test "under mpirun, a job that meets its time limit is requeued, and ends as an unbroken run does" {
  is_requeued mpirun.sh 1
}

@test "so it does under srun, and the requeued job gets its signal too" {
  is_requeued srun.sh 2
}

@test "under srun, scancel saves the run; neither that nor a failure is requeued" {
  APT_TRAIN_TRANSFER_DELAY=0.2s submit srun.sh
  await has_rows run 1
  inside scancel "$job"
  await job_has JobState=CANCELLED Restarts=0
  await grep "stopped by a signal" "slurm-$job.out"
  apt-train inspect run --json | jq -e ".step == $(wc -l <run/metrics.jsonl)"

  sed -i 's/steps = 150/steps = 151/' run.cfg
  for script in srun.sh mpirun.sh; do
    submit "$script"
    await job_has JobState=FAILED
    job_has ExitCode=2:0 Restarts=0
  done
}

@test "plain srun starts no MPI, and each task says so" {
  run -2 inside srun --nodes=2 apt-train -c run.cfg -s parallel.dp=auto -s train.memory=1MiB
  [ "$(grep -c 'warning: srun started 2 tasks without MPI' <<<"$output")" = 2 ]
}
