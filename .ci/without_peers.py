"""A pytest plugin that skips the tests that import a library which needs the newest torch."""

import pytest

PEERS = {"timm", "torchvision", "transformers"}


def _skip_for_a_missing_peer(node, call, report):
    error = call.excinfo and call.excinfo.value
    # A failed import at the top of a file arrives wrapped in pytest's own error.
    for cause in (error, getattr(error, "__cause__", None)):
        if isinstance(cause, ModuleNotFoundError) and cause.name in PEERS:
            report.outcome, report.longrepr = "skipped", (str(node.path), 0, f"needs {cause.name}")
    return report


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    report = yield
    return _skip_for_a_missing_peer(collector, report.call, report)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    return _skip_for_a_missing_peer(item, call, (yield))
