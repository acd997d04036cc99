#!/usr/bin/env bats
# Two network namespaces, joined to each other and to nothing else, stand for two hosts. This needs
# root and iproute2.
load ../cli/helpers
load needs

space=apt-train-$$
settings=(parallel.mp=2 parallel.pp=2 'parallel.order=["mp","dp","pp"]' train.micro_batches=2
  train.steps=60 checkpoint.every=5)

setup() {
  local host
  needs root ip
  cd "$BATS_TEST_TMPDIR" || return
  ip netns add "$space-1"
  ip netns add "$space-2"
  ip -n "$space-1" link add wire type veth peer name wire netns "$space-2"
  for host in 1 2; do
    ip -n "$space-$host" address add "192.0.2.$host/24" dev wire
    ip -n "$space-$host" link set lo up
    ip -n "$space-$host" link set wire up
    # mpirun outlives its ranks until TCP gives up on the other host: now in 25 s, not 15 minutes.
    ip netns exec "$space-$host" sh -c 'echo 6 >/proc/sys/net/ipv4/tcp_retries2'
  done
  # In place of ssh. A host name of its own keeps Open MPI from sharing memory with the other.
  cat >enter <<EOF
#!/bin/sh
host=\${1##*.}
shift
exec ip netns exec $space-\$host unshare --uts sh -c "hostname host\$host; \$*"
EOF
  chmod +x enter
}

teardown() {
  [ -z "$BATS_TEST_SKIPPED" ] || return 0
  local host
  for host in 1 2; do
    ip netns pids "$space-$host" | xargs -r kill -KILL
    ip netns delete "$space-$host"
  done
}

# across FOLDER [KEY=VALUE]...: two ranks on each host.
across() {
  local folder=$BATS_TEST_TMPDIR/$1 word arguments=()
  shift
  for word in "${settings[@]}" "$@"; do arguments+=(-s "$word"); done
  OMPI_MCA_btl=self,vader,tcp OMPI_MCA_btl_tcp_if_include=wire OMPI_MCA_oob_tcp_if_include=wire \
    timeout -s KILL 120 ip netns exec "$space-1" mpirun --mca plm_rsh_agent "$PWD/enter" \
    --mca mpi_yield_when_idle 1 --bind-to none --host 192.0.2.1:2,192.0.2.2:2 -x OMP_NUM_THREADS \
    "$BUILD/apt-train" -c "$CASES/gpt2/seeded.cfg" -o "$folder" "${arguments[@]}" </dev/null
}

ranks_on() { ip netns pids "$space-$1" | xargs -r ps -o comm= -p | grep -c apt-train || true; }
no_rank_is_left() { [ "$(ranks_on 1)$(ranks_on 2)" = 00 ]; }

@test "two hosts give one host's bits; with the link cut they end in time, and then resume" {
  local status=0 cut
  train one 4 gpt2/seeded.cfg "${settings[@]}"
  across two
  same_bits two one
  diff -r {one,two}/step-00000060
  ip -n "$space-1" -json -statistics link show wire | jq -e '.[0].stats64.rx.bytes > 1e7'

  across cut train.timeout=5 2>log &
  await has_rows cut 20
  [ "$(ranks_on 1)$(ranks_on 2)" = 22 ]
  ip -n "$space-2" link set wire down
  cut=$SECONDS
  await no_rank_is_left
  cat log
  echo "# all ranks had ended $((SECONDS - cut)) s after the cut, with a timeout of 5 s" >&3
  [ $((SECONDS - cut)) -le 10 ]
  wait $! || status=$?
  echo "# mpirun ended after $((SECONDS - cut)) s, with status $status" >&3
  [ "$status" = 1 ]
  grep -E "at step [0-9]+, rank . waited 5 s .* no answer from rank 2 or 3" log

  ip -n "$space-2" link set wire up
  run -0 across cut
  said "resuming from"
  same_bits cut one
  diff -r {one,cut}/step-00000060
}
