"""Run Apache TVM v0.6.1's Relay operator and pass tests, unedited, from a tree that you name.

python tests/relay/run_upstream_relay.py [--plain] TVM_SOURCE_TREE [PYTEST_ARGUMENTS]

It is also the pytest plugin that gives each test a process, since some abort theirs, and some
register operator rules for good.
"""

import argparse
import os
import pickle
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from _pytest.runner import runtestprotocol

SECONDS_PER_TEST = 600  # of processor time


def pytest_configure():
    if os.environ.get("NNVM_COMPAT_DISABLE"):  # importing our `topi` would turn the hook on
        sys.modules["topi"] = None


def _run_in_child(item, results):
    try:
        signal.setitimer(signal.ITIMER_PROF, SECONDS_PER_TEST)
        reports = runtestprotocol(item, log=False)
        serialise = item.config.hook.pytest_report_to_serializable
        pickle.dump([serialise(config=item.config, report=each) for each in reports], results)
        results.flush()
    finally:
        os._exit(0)


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_protocol(item):
    hook = item.ihook
    hook.pytest_runtest_logstart(nodeid=item.nodeid, location=item.location)
    with tempfile.TemporaryFile() as results:
        if (child := os.fork()) == 0:
            _run_in_child(item, results)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        results.seek(0)
        saved = results.read()
    if saved:
        reports = [
            hook.pytest_report_from_serializable(config=item.config, data=data)
            for data in pickle.loads(saved)
        ]
    else:
        cause = "timed out" if status == -signal.SIGPROF else f"its process ended with {status}"
        reports = [pytest.TestReport(item.nodeid, item.location, {}, "failed", cause, "call")]
    for report in reports:
        hook.pytest_runtest_logreport(report=report)
    hook.pytest_runtest_logfinish(nodeid=item.nodeid, location=item.location)
    return True


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--plain", action="store_true", help="on TVM 0.19 alone")
    parser.add_argument("tree", type=Path, help="a checkout of apache/tvm at v0.6.1")
    parser.add_argument("pytest_arguments", nargs=argparse.REMAINDER)
    options = parser.parse_args()
    folder = options.tree / "tests/python/relay"
    names = [p.name for kind in ("op_level", "pass_") for p in folder.glob(f"test_{kind}*.py")]
    if not names:
        parser.error(f"{folder} has no Relay tests; is {options.tree} TVM v0.6.1?")
    here = Path(__file__).resolve()
    environment = os.environ | {
        "PYTHONDONTWRITEBYTECODE": "1",
        "PYTHONPATH": os.pathsep.join(filter(None, [str(here.parent), os.getenv("PYTHONPATH")])),
        "TOPHUB_LOCATION": "NONE",
        "NNVM_COMPAT_DISABLE": "1",  # `run` turns the hook on again
    }
    launcher = [] if options.plain else ["-m", "nnvm_compat", "run"]
    plugins = ["-p", here.stem, "-p", "no:cacheprovider", "--continue-on-collection-errors"]
    command = [sys.executable, *launcher, "-m", "pytest", *plugins, *options.pytest_arguments]
    return subprocess.call([*command, *sorted(names)], cwd=folder, env=environment)


if __name__ == "__main__":
    sys.exit(main())
