"""Loads the site daemon whose pid is given, as root in a lab, and prints table rows as JSON."""

import json
import os
import random
import select
import signal
import socket
import sys
import time

from support import wire

USERS, MAPS, RANKS, CYCLES, BURSTS = 200, 10_000, 256, 100_000, 40
MAP_BYTES = 4096
FIRST_UID = 20_000
DAEMON = int(sys.argv[1])


def resident_mb() -> float:
    with open(f"/proc/{DAEMON}/statm") as statm:
        return int(statm.read().split()[1]) * os.sysconf("SC_PAGESIZE") / 1e6


def connect_as(uid: int) -> socket.socket:
    os.seteuid(uid)
    try:
        return wire.connect()
    finally:
        os.seteuid(0)


def publish(connection: socket.socket) -> str:
    return wire.ticket(wire.ask(connection, {wire.PUBLISH: {1: os.urandom(MAP_BYTES)}}))


def answer_times(connections: list[socket.socket], requests: list[bytes]) -> list[float]:
    """The daemon is stopped while the requests queue up, so all are there at one instant."""
    poller = select.epoll()
    for connection, request in zip(connections, requests):
        connection.sendall(request)
        poller.register(connection, select.EPOLLIN | select.EPOLLONESHOT)
    times: list[float] = []
    start = time.perf_counter()
    os.kill(DAEMON, signal.SIGCONT)
    while len(times) < len(connections):
        count = len(poller.poll(10))
        assert count, "the daemon stopped answering"
        times += [time.perf_counter() - start] * count
    assert not any(wire.refusal(wire.receive(connection)) for connection in connections)
    poller.close()
    return times


def burst(uid: int, ticket: str, name: str) -> tuple[list[float], list[float]]:
    launch = {1: name, 2: "srun", 3: RANKS}
    os.kill(DAEMON, signal.SIGSTOP)
    connections = [connect_as(uid) for _ in range(RANKS)]
    pulls = answer_times(connections, [wire.frame({wire.PULL: {1: ticket, 2: launch}})] * RANKS)
    os.kill(DAEMON, signal.SIGSTOP)
    reports = answer_times(connections, [
        wire.frame({wire.REPORT: {1: ticket, 2: launch, 3: 1, 4: {2: "n1", 3: rank}}})
        for rank in range(RANKS)])
    for connection in connections:
        connection.close()
    time.sleep(0.05)
    return pulls, reports


def percentiles(times: list[float]) -> str:
    times.sort()
    return f"{times[len(times) // 2] * 1000:.1f} and {times[len(times) * 99 // 100] * 1000:.1f} ms"


def main() -> None:
    rows = [["Memory, idle", f"{resident_mb():.1f} MB"]]
    maps = []
    for uid in range(FIRST_UID, FIRST_UID + USERS):
        with connect_as(uid) as connection:
            maps += [(uid, publish(connection)) for _ in range(MAPS // USERS)]
    rows.append([f"Memory with {MAPS:,} maps of {USERS} users, less their own "
                 f"{MAPS * MAP_BYTES / 1e6:.0f} MB",
                 f"{resident_mb() - MAPS * MAP_BYTES / 1e6:.1f} MB"])

    bursts = [burst(*random.choice(maps), str(number)) for number in range(BURSTS)]
    for title, index in (("connect and ask", 0), ("send receipts", 1)):
        rows.append([f"{RANKS} ranks {title} at once: median and 99th percentile",
                     percentiles([each for times in bursts for each in times[index]])])

    sizes = []
    with connect_as(FIRST_UID) as connection:
        for cycle in range(1, CYCLES + 1):
            assert not wire.refusal(wire.ask(connection, {wire.WITHDRAW: {1: publish(connection)}}))
            if cycle in (CYCLES // 100, CYCLES):
                sizes.append(f"{resident_mb():.1f}")
    rows.append([f"Memory after {CYCLES // 100:,} and {CYCLES:,} publish and withdraw cycles",
                 " and ".join(sizes) + " MB"])
    print(json.dumps(rows))


main()
