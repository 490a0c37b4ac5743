"""Arithmetic and items of lists, in templates and files."""

import random

import pytest

VARIABLES = {"A": "7", "B": "-3", "BIG": "9223372036854775807", "LIST": "4,5,2,3",
             "TABLE": "0-7,64 8-15,72", "PADDED": "010", "WORD": "hunter2"}


def random_sum(generator, depth):
    if depth == 0:
        return generator.choice(["A", "$B", "${A}", "${UNSET:-4}", str(generator.randrange(50))])
    left, right = (random_sum(generator, generator.randrange(depth)) for _ in range(2))
    sign = generator.choice("+-*/%")
    if sign in "/%":
        right = f"(2 * ({right}) + 1)"  # which is never 0
    return generator.choice(["{} {} {}", "({} {} {})", "-({} {} {})"]).format(left, sign, right)


def test_sums_are_as_in_bash(local):
    generator = random.Random(19)
    local.write("m.env", "".join(f"export V{number}=$(({random_sum(generator, 4)}))\n"
                                 for number in range(300)))
    ours, theirs = (sorted(line for line in local.run(*command, env=VARIABLES).ok().stdout.split()
                           if line.startswith("V"))
                    for command in (["rankenv", "exec", "-f", "m.env", "env"],
                                    ["bash", "-c", ". ./m.env; env"]))
    assert ours == theirs and len(ours) == 300


@pytest.mark.parametrize("text, value", [
    ("$((6000 + RANKENV_RANK * 2))", "6000"), ("${LIST[RANKENV_LOCAL_RANK]}", "4"),
    ("${LIST[A % 4]}", "3"), ("${TABLE[1]}", "8-15,72"), ("$((LIST[1] + 1))", "6"),
    ("${UNSET:-$((A + 1))}", "8")])
def test_values_also_after_saving(local, text, value):
    local.run("rankenv", "explain", "--template", f"V={text}", "--save", "m.env",
              env=VARIABLES).ok()
    for rules in (["--template", f"V={text}"], ["-f", "m.env"]):
        assert local.run("rankenv", "exec", *rules, "printenv", "V",
                         env=VARIABLES).ok().stdout == f"{value}\n"


@pytest.mark.parametrize("text, complaint", [
    ("$((1 / (A - 7)))", "divides by zero"), ("$((A % 0))", "divides by zero"),
    ("$((BIG + 1))", "64 bits"), ("$(((-BIG - 1) / -1))", "64 bits"),
    ("$((99999999999999999999))", "64 bits"), ("$((PADDED))", "octal"),
    ("$((WORD + 1))", "not a whole number"), ("$((UNSET + 1))", "UNSET"),
    ("$((A ** 2))", "arithmetic takes"), ("$((A + 1)", "arithmetic takes"),
    ("${LIST[4]}", "it has 4"), ("${LIST[B]}", "it has 4"), ("$((" + "(" * 99, "64 deep")])
def test_errors(local, text, complaint):
    result = local.run("rankenv", "exec", "--template", f"V={text}", "echo", "ran", env=VARIABLES)
    assert (result.status, result.stdout) == (125, "")
    assert [complaint in line for line in result.messages()] == [True]
    assert "hunter" not in result.stderr
