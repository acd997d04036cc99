"""Time ZeRO 1 and 3 on eight hosts with slow links, beside the planner's times. It needs root.

    network.py BUILD_FOLDER [--earlier BINARY] [--delay MS] [--rate MBIT] [--rounds N]

The hosts are network namespaces of this machine, joined to each other and to nothing else. Each
has a TUN device, and this script is the switch between them, so the kernel needs no netem. It
holds what a host sends, and what it receives, to the rate, and adds the delay.

The planner is told the delay, how fast a lone rank computes, and the bandwidth that MPI reaches in
one large all-reduce. `selftest` would measure those too, but is slow on shared cores. A run's time
is its median step, and the best round counts. --earlier times another build beside this one.
"""

import argparse
import contextlib
import ctypes
import fcntl
import heapq
import itertools
import json
import math
import os
import select
import signal
import statistics
import struct
import subprocess
import tempfile
import threading
import time
from collections import defaultdict, deque
from dataclasses import replace
from pathlib import Path

from workloads import WORKLOADS

HOSTS = range(1, 9)
WORKLOAD = replace(WORKLOADS["tiny"], batch=16, steps=5)
LAYOUTS = {
    "ZeRO 1": "parallel.zero=1 train.micro_batches=1",
    "ZeRO 3": "parallel.zero=3 train.micro_batches=2",
}
MTU = 32000  # few packets, so that the switch takes little of the processor
TUNSETIFF, IFF_TUN, IFF_NO_PI, CLONE_NEWNET = 0x400454CA, 0x1, 0x1000, 0x40000000
LAST_BYTE_OF_DESTINATION = 19  # in an IPv4 header
os.environ.update(OMPI_ALLOW_RUN_AS_ROOT="1", OMPI_ALLOW_RUN_AS_ROOT_CONFIRM="1")


def run(*command):
    words = [str(word) for word in command]
    done = subprocess.run(
        words, capture_output=True, text=True, stdin=subprocess.DEVNULL, timeout=300, check=False
    )
    if done.returncode:
        raise SystemExit(f"{' '.join(words)}:\n{done.stderr}")
    return done.stdout


def space(host):
    return f"apt-train-{os.getpid()}-{host}"


def enter(descriptor):
    if ctypes.CDLL(None, use_errno=True).setns(descriptor, CLONE_NEWNET):
        raise OSError(ctypes.get_errno(), "cannot enter a network namespace")


def open_wire(host):
    """Make the host's device, and give the switch's end of it."""
    with open("/proc/self/ns/net", "rb") as home, open(f"/run/netns/{space(host)}", "rb") as there:
        enter(there.fileno())
        try:
            wire = os.open("/dev/net/tun", os.O_RDWR)
            fcntl.ioctl(wire, TUNSETIFF, struct.pack("16sH22x", b"wire", IFF_TUN | IFF_NO_PI))
        finally:
            enter(home.fileno())
    run("ip", "-n", space(host), "address", "add", f"192.0.2.{host}/24", "dev", "wire")
    run("ip", "-n", space(host), "link", "set", "wire", "mtu", MTU, "txqueuelen", 10000, "up")
    run("ip", "-n", space(host), "link", "set", "lo", "up")
    return wire


def remove_host(host):
    for pid in run("ip", "netns", "pids", space(host)).split():
        with contextlib.suppress(ProcessLookupError):
            os.kill(int(pid), signal.SIGKILL)
    run("ip", "netns", "delete", space(host))


class Switch:
    """Each host has a link each way, which serves its peers in turn, as Linux's fq_codel does."""

    def __init__(self, wires, delay, rate):
        self.wires, self.delay, self.rate = wires, delay, rate  # by host; seconds; bytes a second
        self.waiting, self.busy = defaultdict(dict), set()  # packets by link and peer; links
        self.events, self.order = [], itertools.count()

    def schedule(self, due, action, *arguments):
        heapq.heappush(self.events, (due, next(self.order), action, arguments))

    def enqueue(self, now, link, peer, packet):
        self.waiting[link].setdefault(peer, deque()).append(packet)
        if link not in self.busy:
            self.serve(now, link)

    def serve(self, now, link):
        queues, (way, host) = self.waiting[link], link
        if not queues:
            self.busy.discard(link)
            return
        peer = next(iter(queues))
        queue = queues.pop(peer)
        packet = queue.popleft()
        if queue:
            queues[peer] = queue
        done = now + len(packet) / self.rate
        self.busy.add(link)
        self.schedule(done, self.serve, link)
        if way == "from":
            self.enqueue(now, ("to", peer), host, packet)
        else:
            self.schedule(done + self.delay, self.deliver, host, packet)

    def deliver(self, _, host, packet):
        os.write(self.wires[host], packet)

    def forward(self, stopped):
        hosts = {wire: host for host, wire in self.wires.items()}
        while not stopped.is_set():
            patience = max(self.events[0][0] - time.monotonic(), 0) if self.events else 0.1
            for wire in select.select(hosts, [], [], patience)[0]:
                packet = os.read(wire, MTU)
                peer = packet[LAST_BYTE_OF_DESTINATION]
                if packet[0] >> 4 == 4 and peer in self.wires:
                    self.enqueue(time.monotonic(), ("from", hosts[wire]), peer, packet)
            while self.events and self.events[0][0] <= time.monotonic():
                due, _, action, arguments = heapq.heappop(self.events)
                action(due, *arguments)


@contextlib.contextmanager
def network(delay, rate):
    with contextlib.ExitStack() as undo:
        wires, stopped = {}, threading.Event()
        for host in HOSTS:
            run("ip", "netns", "add", space(host))
            undo.callback(remove_host, host)
            wires[host] = open_wire(host)
            undo.callback(os.close, wires[host])
        thread = threading.Thread(target=Switch(wires, delay, rate).forward, args=(stopped,))
        thread.start()
        undo.callback(thread.join)
        undo.callback(stopped.set)
        yield


def across(folder, *command):
    """Run a rank on each host. A host name of its own keeps Open MPI from sharing memory."""
    agent = folder / "enter"
    agent.write_text(f"""#!/bin/sh
        host=${{1##*.}}
        shift
        exec ip netns exec {space("$host")} unshare --uts sh -c "hostname host$host; $*"
    """)
    agent.chmod(0o755)
    settings = {
        "plm_rsh_agent": agent,
        "plm_rsh_no_tree_spawn": 1,
        "pml": "ob1",
        "btl": "self,tcp",
        "btl_tcp_if_include": "wire",
        "oob_tcp_if_include": "wire",
    }
    options = [word for setting in settings.items() for word in ("--mca", *setting)]
    options += ["--bind-to", "none", "-x", "OMP_NUM_THREADS=1"]
    options += ["--host", ",".join(f"192.0.2.{host}" for host in HOSTS)]
    return run("ip", "netns", "exec", space(1), "mpirun", *options, *command)


def options_for(folder, layout):
    keys = [f"parallel.dp={len(HOSTS)}", "train.threads=1", *layout.split()]
    return ["-c", folder / "run.cfg", *(word for key in keys for word in ("-s", key))]


def median_step(out):
    rows = Path(out, "metrics.jsonl").read_text().splitlines()[WORKLOAD.warmup :]
    return statistics.median(json.loads(row)["step_ms"] for row in rows)


def time_step(binary, folder, layout):
    with tempfile.TemporaryDirectory() as out:
        across(folder, binary, *options_for(folder, layout), "-o", out)
        return median_step(out)


def measure_bandwidth(args, binary, folder):
    """From steps that do little but all-reduce one table's gradient."""
    rows, size, hosts = 512, 1024, len(HOSTS)
    (folder / "table.cfg").write_text(f"""
        model = {{ layers = ({{ op = "embedding"; in = "tokens"; rows = {rows}; size = {size}; }},
                             {{ op = "average"; }}); }};
        data = {{ train = "ids.u16"; seq_len = 1; }};
        train = {{ steps = {WORKLOAD.steps}; batch = {hosts}; threads = 1; device = "cpu"; }};
        optimizer = {{ type = "sgd"; lr = 0.1; }}; checkpoint = {{ keep = "none"; }};
        parallel = {{ dp = {hosts}; zero = 0; }};""")
    across(folder, binary, "-c", folder / "table.cfg", "-o", folder / "table")
    delays = 2 + 2 * math.ceil(math.log2(hosts))  # its two rounds, and the sum that ends a step
    seconds = (median_step(folder / "table") - delays * args.delay) / 1e3
    return 2 * (hosts - 1) / hosts * rows * size * 4 / seconds


def describe_machine(args, binary, folder):
    """The hosts share this machine's cores. One rate stands for all kernels of a step."""
    share = min(len(os.sched_getaffinity(0)) / len(HOSTS), 1)
    run(binary, "-c", folder / "run.cfg", "-s", "train.threads=1", "-o", folder / "alone")
    rate = share * WORKLOAD.flops() / median_step(folder / "alone") * 1e3
    bandwidth = measure_bandwidth(args, binary, folder)
    print(f"MPI reaches {bandwidth * 8 / 1e6:.0f} of the links' {args.rate:g} Mbit/s")
    (folder / "machine.cfg").write_text(f"""
        device = "cpu"; launch = 1e-9; memory_bandwidth = {share * 16e9:e}; ranks_per_node = 1;
        products = {{ f32 = {rate:e}; }}; attention = {{ f32 = {rate:e}; }};
        elementwise = {{ f32 = 1e15; }};
        node = {{ latency = 5e-6; bandwidth = {share * 5e9:e}; }};
        network = {{ latency = {args.delay / 1e3:e}; bandwidth = {bandwidth:e}; }};""")
    return folder / "machine.cfg"


def compare(args, folder):
    binary = args.build.resolve() / "apt-train"
    WORKLOAD.write_run(folder)
    machine = describe_machine(args, binary, folder)
    print(f"{'':8}{'calls':>6}{'planned':>9}{'measured':>10}{'error':>7}{'earlier':>9}")
    for name, layout in LAYOUTS.items():
        options = options_for(folder, f"{layout} parallel.cluster={machine}")
        plan = json.loads(run(binary, "plan", *options, "-n", len(HOSTS), "--json"))
        builds = [binary, *([args.earlier.resolve()] if args.earlier else [])]
        rounds = [
            [time_step(build, folder, layout) for build in builds] for _ in range(args.rounds)
        ]
        now, *earlier = map(min, zip(*rounds, strict=True))
        row = f"{name:8}{plan['ranks'][0]['calls']:6}{plan['step_ms']:9.0f}{now:10.0f}"
        print(
            f"{row}{plan['step_ms'] / now - 1:+7.0%}", *(f"{ms:8.0f}" for ms in earlier), flush=True
        )


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("build", type=Path)
    parser.add_argument("--earlier", type=Path)
    parser.add_argument("--delay", type=float, default=2)
    parser.add_argument("--rate", type=float, default=200)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    if os.geteuid() != 0:
        raise SystemExit("network.py makes network namespaces, which needs root")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the hosts are removed
    with tempfile.TemporaryDirectory() as path, network(args.delay / 1e3, args.rate * 1e6 / 8):
        compare(args, Path(path))


if __name__ == "__main__":
    main()
