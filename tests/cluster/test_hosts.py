"""Host lists and allocations, against Slurm itself."""

import random

import pytest

from support.lab import Lab


def random_range(chance: random.Random) -> str:
    first = chance.choice([0, 1, 7, 9, 98, 999, 4294967294]) + chance.randrange(3)
    width = chance.randrange(5)
    low, high = f"{first:0{width}}", f"{first + chance.randrange(4):0{width}}"
    return low if chance.random() < 0.3 else f"{low}-{high}"


def random_pattern(chance: random.Random) -> str:
    """What Slurm 22.05 reads as we do: up to two brackets, and nothing after the last."""
    text = chance.choice(["n", "gpu-a100-", "nid0", "r1i0n", "10.0.0."])
    brackets = [f"[{','.join(random_range(chance) for _ in range(chance.randint(1, 3)))}]"
                for _ in range(chance.choice([0, 1, 1, 1, 2]))]
    return text + ("x".join(brackets) or str(chance.randrange(200)))


def each(lab: Lab, command: str, lists: list[str]) -> list[list[str]]:
    script = f'for list; do echo $({command} "$list"); done'
    return [line.split() for line in lab.sh(script, *lists).ok().stdout.splitlines()]


@pytest.mark.rarely_sanitized
def test_generated_lists_expand_as_in_scontrol(lab):
    chance = random.Random(1)
    lists = [",".join(random_pattern(chance) for _ in range(chance.randint(1, 3)))
             for _ in range(100)]
    theirs = each(lab, "scontrol show hostnames", lists)
    assert len(theirs) == len(lists) and all(theirs)
    assert dict(zip(lists, each(lab, "rankenv hosts", lists))) == dict(zip(lists, theirs))

    folded_by_slurm = [words[0] for words in
                       each(lab, "scontrol show hostlist", [",".join(names) for names in theirs])]
    assert each(lab, "rankenv hosts", folded_by_slurm) == theirs


def test_a_real_allocation(lab):
    script = "rankenv hosts --slots; srun -N1 -n1 -w n2 rankenv hosts --fold"
    result = lab.run("salloc", "-N3", "--ntasks-per-node=2", "sh", "-c", script).ok()
    assert result.stdout.splitlines() == ["n1 2", "n2 2", "n3 2", "n[1-3]"]


@pytest.mark.optional  # only the backfill scheduler starts such a job, up to 30 s later
def test_a_heterogeneous_allocation(lab):
    result = lab.run("salloc", "-w", "n3", "-n1", ":", "-w", "n[1-2]", "-N2", "--ntasks-per-node=2",
                     "rankenv", "hosts", "--slots").ok()
    assert result.stdout.splitlines() == ["n3 1", "n1 2", "n2 2"]
