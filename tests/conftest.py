"""What every test gets: the build tree, this machine as a place to run in, and two standing checks.

A sanitizer report fails the test during which it appears, and under CI=true so does a skip.
"""

import os
import signal
from pathlib import Path

import pytest

from support.build import SOURCE, Build
from support.local import Local, NoNamespace


def pytest_addoption(parser):
    parser.addoption("--build", type=Path, default=SOURCE / "build", help="the build tree to test")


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


def pytest_collection_modifyitems(config, items):
    if config.build.sanitized:
        repeats = [item for item in items if item.get_closest_marker("own_build")]
        items[:] = [item for item in items if item not in repeats]
        config.hook.pytest_deselected(items=repeats)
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
