"""Writes the hwloc XML of a made-up GPU node, for RANKENV_TOPOLOGY."""

import os
from typing import Optional, Sequence

VENDORS = {"nvidia": "10de", "amd": "1002", "intel": "8086"}
# The first two CPUs that a test may run on. Each is in a domain of its own in split_node.
OWN_CPUS = sorted(os.sched_getaffinity(0))[:2]


def _mask(bits: Sequence[int]) -> str:
    digits = f"{sum(1 << bit for bit in bits):x}"
    digits = digits.zfill(-(-len(digits) // 8) * 8)
    return ",".join(f"0x{digits[at:at + 8]}" for at in range(0, len(digits), 8))


def _part(kind: str, number: int, cpus: Sequence[int], domains: Sequence[int], inside: str) -> str:
    return (f'<object type="{kind}" os_index="{number}" cpuset="{_mask(cpus)}" '
            f'complete_cpuset="{_mask(cpus)}" nodeset="{_mask(domains)}" '
            f'complete_nodeset="{_mask(domains)}">\n{inside}</object>\n')


def _card(bus: int, kind: str, vendor: str, speed: int, names: dict[str, int]) -> str:
    inside = "".join(f'<object type="OSDev" name="{name}" osdev_type="{number}"/>\n'
                     for name, number in names.items())
    return (f'<object type="PCIDev" pci_busid="0000:{bus:02x}:00.0" pci_link_speed="{speed}" '
            f'pci_type="{kind} [{vendor}:0001] [0000:0000] 00">\n{inside}</object>\n')


def node(domains: Sequence[Sequence[int]], gpus: int = 2, vendor: str = "nvidia",
         amd_order: Optional[Sequence[int]] = None, infiniband: bool = True) -> str:
    """Each domain is a socket with these CPUs, `gpus` GPUs, an adapter and a slow Ethernet card.
    `amd_order` has the GPUs' own numbers, in the order of their PCI addresses."""
    sockets = ""
    for number, cpus in enumerate(domains):
        inside = _part("NUMANode", number, cpus, [number], "")
        for cpu in cpus:
            inside += _part("Core", cpu, [cpu], [number], _part("PU", cpu, [cpu], [number], ""))
        for gpu in range(gpus):
            names = {f"rsmi{amd_order[number * gpus + gpu]}": 1} if amd_order else {}
            inside += _card(32 * number + gpu + 1, "0302", VENDORS[vendor], 16, names)
        if infiniband:
            inside += _card(32 * number + 30, "0207", "15b3", 16,
                            {f"ib{number}": 2, f"mlx5_{number}": 3})
        inside += _card(32 * number + 31, "0200", "8086", 1, {f"eno{number}": 2})
        sockets += _part("Package", number, cpus, [number], inside)
    machine = _part("Machine", 0, [cpu for cpus in domains for cpu in cpus], range(len(domains)),
                    sockets)
    return ('<?xml version="1.0" encoding="UTF-8"?>\n<!DOCTYPE topology SYSTEM "hwloc2.dtd">\n'
            f'<topology version="2.0">\n{machine}</topology>\n')


def split_node() -> str:
    """A node on which ranks can really be bound: GPUs 0 and 1 are near OWN_CPUS[0], and 2 and 3
    near OWN_CPUS[1]."""
    return node([[cpu] for cpu in OWN_CPUS])
