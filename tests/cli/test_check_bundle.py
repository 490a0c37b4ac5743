"""scripts/check-bundle, on small installations of one program and one library."""

import subprocess

import pytest

from support.build import SOURCE

ORIGIN = "-Wl,-rpath,$ORIGIN/../lib/rankenv"


def install(prefix, *options):
    """The library's getrandom came with glibc 2.25."""
    (prefix / "lib/rankenv").mkdir(parents=True)
    (prefix / "bin").mkdir()
    library = prefix / "lib/rankenv/libdice.so.1"
    for source, words in (
            ("#include <sys/random.h>\nint roll(char *to) { return getrandom(to, 1, 0); }",
             ["-shared", "-fPIC", "-Wl,-soname,libdice.so.1", "-o", library]),
            ("int roll(char *); void _start(void) { char byte; roll(&byte); }",
             ["-nostdlib", "-x", "none", library, *options, "-o", prefix / "bin/game"])):
        subprocess.run(["gcc", "-x", "c", "-", *words], input=source, text=True, check=True)
    return library


def check(prefix, glibc="2.28"):
    result = subprocess.run([SOURCE / "scripts/check-bundle", prefix, glibc], text=True,
                            capture_output=True)
    return result.returncode, result.stderr.removeprefix("check-bundle: ").strip()


def test_a_symbol_of_a_later_glibc(tmp_path):
    prefix = tmp_path / "a prefix"
    install(prefix, ORIGIN)
    assert check(prefix, "2.25") == (0, "")
    assert check(prefix, "2.9") == (
        1, "lib/rankenv/libdice.so.1 needs GLIBC_2.25, which glibc 2.9 lacks")


def test_a_library_that_is_left_out(tmp_path):
    install(tmp_path, ORIGIN).unlink()
    assert check(tmp_path) == (1, "bin/game needs libdice.so.1, which it won't find in lib/rankenv")


@pytest.mark.parametrize("options, fault", [
    ([], "needs libdice.so.1, which it won't find in lib/rankenv"),
    (["-Wl,-rpath,/build/lib"], "looks for libraries in /build/lib"),
    ([f"{ORIGIN}:/build/lib"], "looks for libraries in $ORIGIN/../lib/rankenv:/build/lib"),
])
def test_a_program_that_looks_elsewhere(tmp_path, options, fault):
    install(tmp_path, *options)
    assert check(tmp_path) == (1, f"bin/game {fault}")


def test_an_empty_folder(tmp_path):
    assert check(tmp_path) == (1, f"{tmp_path} has no program")
