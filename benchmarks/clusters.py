"""ResNet-18's step on two ranks: on one machine, and on two hosts with a network between them.

The hosts are network namespaces, which need Linux, root and iproute2.
"""

import json
import os
import statistics
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from cases import Case
from race import KEEP_MEMORY, prepared
from rank import STEPS

MPIEXEC = Path(sys.executable).with_name("mpiexec")
RANK = Path(__file__).with_name("rank.py")
HOSTS = "192.0.2.1", "192.0.2.2"  # addresses that are set aside for examples
PIECE_MB, LATENCY_MS = 2, 0.05
# mpiexec calls this in place of rsh. Each host has a core of its own.
LOGIN = """#!/bin/sh
host=$1; shift
exec ip netns exec "tatamu-$host" taskset -c "$((${host##*.} - 1))" sh -c "$*"
"""


def timed(engine, ranks, batch, folder, launcher=(MPIEXEC,)):
    line = [*launcher, "-n", ranks, sys.executable, RANK, engine, batch, folder]
    environment = os.environ | ({} if engine == "tatamu" else KEEP_MEMORY)
    output = subprocess.check_output([*map(str, line)], env=environment, text=True)
    return json.loads(output.splitlines()[-1])


def median_ms(entrants, folder, rounds):
    """They take turns. Those with the same ranks and batch must have the same losses."""
    prepared(Case("resnet18", 1), folder)
    results = [[timed(*entrant, folder) for entrant in entrants] for _ in range(rounds)]
    losses = {}
    for (_, *job), result in zip(entrants, results[0], strict=True):
        first = losses.setdefault(tuple(job), result["losses"])
        np.testing.assert_allclose(result["losses"], first, rtol=2e-3)
    columns = zip(*results, strict=True)
    return [statistics.median(result["ms"] for result in column) for column in columns]


def on_host(host, *line):
    return subprocess.check_output(["ip", "netns", "exec", f"tatamu-{host}", *line], text=True)


@contextmanager
def two_hosts(folder, rate):
    """Gives the start of a command line that launches ranks on them."""
    (login := folder / "login").write_text(LOGIN)
    login.chmod(0o755)
    try:
        for host in HOSTS:
            subprocess.check_call(["ip", "netns", "add", f"tatamu-{host}"])
        cable = f"ip link add wire type veth peer name wire netns tatamu-{HOSTS[1]}"
        on_host(HOSTS[0], *cable.split())
        for host in HOSTS:
            for line in (
                f"ip address add {host}/24 dev wire",
                "ip link set wire up",
                "ip link set lo up",
                f"tc qdisc add dev wire root tbf rate {rate} burst 1mb latency 50ms",
            ):
                on_host(host, *line.split())
        while not all("state UP" in on_host(host, "ip", "link", "show", "wire") for host in HOSTS):
            time.sleep(0.1)
        yield [
            *("ip", "netns", "exec", f"tatamu-{HOSTS[0]}", "taskset", "-c", "0", MPIEXEC),
            *("-launcher", "rsh", "-launcher-exec", login, "-iface", "wire"),
            *("-hosts", ",".join(HOSTS), "-genv", "UCX_TLS", "tcp,self"),  # and not shared memory
        ]
    finally:
        for host in HOSTS:
            subprocess.run(["ip", "netns", "delete", f"tatamu-{host}"])


def across_a_network(folder, batch, rate, rounds):
    """A step's milliseconds, and the megabytes that one host sent for it."""
    with two_hosts(folder, rate) as launcher:
        results = [timed("tatamu", 2, batch, folder, launcher) for _ in range(rounds)]
        sent = int(on_host(HOSTS[1], "cat", "/sys/class/net/wire/statistics/tx_bytes"))
    losses = timed("tatamu", 2, batch, folder)["losses"]
    np.testing.assert_allclose(results[0]["losses"], losses, 1e-5)
    steps = rounds * (STEPS + len(losses))
    return statistics.median(result["ms"] for result in results), sent / 1e6 / steps


def estimate(machines, compute_ms, megabytes, gbits):
    """Times as fast as one machine, from no overlap to overlap with all of the backward pass."""
    sending = 2 * (machines - 1) / machines * megabytes * 8 / gbits
    waiting = megabytes / PIECE_MB * 2 * np.log2(machines) * LATENCY_MS
    exposed = sending + waiting, max(0, sending + waiting - 2 / 3 * compute_ms)
    return " to ".join(f"{machines * compute_ms / (compute_ms + ms):.1f}" for ms in exposed)
