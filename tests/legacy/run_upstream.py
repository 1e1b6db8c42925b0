"""Run Apache TVM v0.6.1's own NNVM tests, unedited, from a source tree that you name.

python tests/legacy/run_upstream.py TVM_SOURCE_TREE [PYTEST_ARGUMENTS]
"""

import argparse
import os
import subprocess
import sys
from pathlib import Path

# Each suite gets its own process: they register layout functions and use up automatic names.
SUITES = (
    "nnvm/tests/python/unittest",
    "nnvm/tests/python/compiler",
    "tests/python/frontend/nnvm_to_relay",
)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("tree", type=Path, help="a checkout of apache/tvm at v0.6.1")
    parser.add_argument("pytest_arguments", nargs=argparse.REMAINDER)
    options = parser.parse_args()
    for suite in SUITES:
        if not (options.tree / suite).is_dir():
            parser.error(f"{options.tree} has no {suite}; is it TVM v0.6.1?")
    command = [sys.executable, "-m", "nnvm_compat", "run", "-m", "pytest", "-p", "no:cacheprovider"]
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": "1"}
    return max(
        abs(
            subprocess.call(
                [*command, *options.pytest_arguments], cwd=options.tree / suite, env=environment
            )
        )
        for suite in SUITES
    )


if __name__ == "__main__":
    sys.exit(main())
