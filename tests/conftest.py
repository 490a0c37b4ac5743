"""What every test gets: the build tree, this machine as a place to run in, and two standing checks.

A sanitizer report fails the test during which it appears, and under CI=true so does a skip.
"""

import os
import signal
import zlib
from pathlib import Path

import pytest

from support.build import SOURCE, Build
from support.launchers import FROM_CONDA
from support.local import Local, NoNamespace


def pytest_addoption(parser):
    parser.addoption("--build", type=Path, default=SOURCE / "build", help="the build tree to test")
    parser.addoption("--share", action="store_true",
                     help="run only the share of the cluster cases that CI sanitizes")
    parser.addoption("--system-only", action="store_true",
                     help="leave out the cases for conda-forge's launchers, PyTorch and mpi4py")


def pytest_configure(config):
    os.umask(0o022)
    # After & or nohup these are ignored, and commands would inherit that. A handler they don't.
    for number in signal.SIGINT, signal.SIGQUIT, signal.SIGHUP:
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, lambda *_: None)
    try:
        config.build = Build(config.getoption("--build"))
    except FileNotFoundError as error:
        raise pytest.UsageError(f"{error.filename} is missing; build first, or give --build=FOLDER")


def outside_the_share(items):
    """The cases that --share leaves out: by default, all but one of each cluster test."""
    left_out, tests = [], {}
    for item in items:
        if not item.path.is_relative_to(SOURCE / "tests/cluster"):
            continue
        if item.get_closest_marker("every_case_sanitized"):
            continue
        # A framework's time goes into importing PyTorch, of which a sanitizer sees nothing.
        if item.get_closest_marker("rarely_sanitized") or "frameworks" in item.fixturenames:
            left_out.append(item)
        else:
            tests.setdefault(f"{item.path.name}::{item.originalname}", []).append(item)
    for name, cases in tests.items():
        # The name chooses, so that it is the same case in each run, but not srun in each test.
        del cases[zlib.crc32(name.encode()) % len(cases)]
        left_out += cases
    return left_out


def needs_more_than_the_system(item):
    values = item.callspec.params.values() if hasattr(item, "callspec") else ()
    return (any(word in item.name for word in ("torch", "mpi4py"))
            or "frameworks" in item.fixturenames or any(value in FROM_CONDA for value in values))


def deselect(config, items, unwanted):
    items[:] = [item for item in items if item not in unwanted]
    config.hook.pytest_deselected(items=unwanted)


@pytest.hookimpl(trylast=True)  # after -m, so that the share falls on no optional case
def pytest_collection_modifyitems(config, items):
    deselect(config, items, [item for item in items
                             if not all(mark.args[0] for mark in item.iter_markers("only_if"))])
    if config.build.sanitized:
        deselect(config, items, [item for item in items if item.get_closest_marker("own_build")])
    if config.getoption("--system-only"):
        deselect(config, items, list(filter(needs_more_than_the_system, items)))
    if config.getoption("--share"):
        deselect(config, items, outside_the_share(items))
    # The longest go first, so that no worker is left alone with one at the end.
    items.sort(key=lambda item: not item.get_closest_marker("own_build"))


def refuse_skip(report):
    if report.skipped and not hasattr(report, "wasxfail") and os.environ.get("CI") == "true":
        report.outcome = "failed"
        report.longrepr = f"nothing may be skipped under CI=true: {report.longrepr}"


@pytest.hookimpl(hookwrapper=True)
def pytest_make_collect_report():
    refuse_skip((yield).get_result())


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item):
    report = (yield).get_result()
    refuse_skip(report)
    item.failed = getattr(item, "failed", False) or report.failed


@pytest.fixture(scope="session")
def build(pytestconfig):
    return pytestconfig.build


@pytest.fixture(autouse=True)
def no_sanitizer_report(build):
    yield
    if reports := build.take_sanitizer_reports():
        pytest.fail(reports, pytrace=False)


@pytest.fixture
def local(build, tmp_path):
    try:
        place = Local(build, tmp_path)
    except NoNamespace as reason:
        pytest.skip(str(reason))
    yield place
    place.close()
