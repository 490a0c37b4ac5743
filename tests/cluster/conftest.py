"""Labs and launchers for the cluster tests."""

import contextlib

import pytest

from support import launchers
from support.lab import Lab, why_no_lab


def fail_on_reports(lab):
    if reports := lab.take_sanitizer_reports():
        pytest.fail(reports, pytrace=False)


@contextlib.contextmanager
def running_lab(build, *arguments, **options):
    if reason := why_no_lab():
        pytest.skip(reason)
    lab = Lab(build, *arguments, quick_ssh=True, **options)
    try:
        yield lab
        lab.end_users_processes()
        fail_on_reports(lab)
    finally:
        lab.down()


@pytest.fixture(scope="session")
def spare_labs():
    """Holds this worker's lab between two tests, with the stack that takes it down."""
    spare = []
    yield spare
    for _, stack in spare:
        stack.close()


@pytest.fixture
def lab(build, spare_labs, request):
    """Three nodes, reused by later tests: change nothing in it as root. A failure discards it."""
    with contextlib.ExitStack() as stack:
        if spare_labs:
            lab, earlier = spare_labs.pop()
            stack.enter_context(earlier)
        else:
            lab = stack.enter_context(running_lab(build))
        yield lab
        if not request.node.failed:
            lab.reset()
            fail_on_reports(lab)
            spare_labs.append((lab, stack.pop_all()))


@pytest.fixture
def new_lab(build):
    """new_lab(nodes=3, slurm=True, ssh=True, install=True) is a lab that the test may wreck."""
    with contextlib.ExitStack() as stack:
        yield lambda *args, **options: stack.enter_context(running_lab(build, *args, **options))


@pytest.fixture(scope="module")
def new_module_lab(build):
    """As new_lab, for a fixture that sets a lab up once for all the tests of its file."""
    with contextlib.ExitStack() as stack:
        yield lambda *args, **options: stack.enter_context(running_lab(build, *args, **options))


@pytest.fixture(scope="session")
def get_launcher(build):
    """get_launcher(NAME) is that launcher; the test is skipped where it isn't installed."""
    table = launchers.launchers(build.mpi_root)

    def get(name):
        if not table[name].installed():
            pytest.skip(f"{table[name].program} is missing; run scripts/install-deps test")
        return table[name]
    return get


@pytest.fixture(scope="session")
def frameworks(build):
    """The folder of conda-forge's PyTorch, Accelerate and Lightning; its programs are in bin/."""
    folder = build.mpi_root / "frameworks"
    if not (folder / "bin/torchrun").exists():
        pytest.skip(f"{folder} is missing; run scripts/install-deps test")
    return folder


@pytest.fixture(params=launchers.MAIN)
def launcher(request, lab, get_launcher):
    """Each of the four main launchers in turn, ready for use in `lab`.

    For others: @pytest.mark.parametrize("launcher", launchers.ALL, indirect=True).
    """
    launcher = get_launcher(request.param)
    launcher.prepare(lab)
    return launcher
