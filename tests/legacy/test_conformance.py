"""The recordings of NNVM 0.6.1: all that need no build, and a sample of the rest.

`.ci/run` replays every one.
"""

import re
import sys

import pytest

from support import ROOT, execute

REPLAY = ROOT / "tests/legacy/conformance/replay.py"


@pytest.mark.parametrize(
    "selection",
    [
        "--probes value,json,names,ir,shape,dtype,layout,memory,gradient_graph",
        "--probes run0,run2,run3,gradient_values -k op/ --every 11",
        "--probes run0,run2,run3,gradient_values -k network- --every 17",
    ],
)
def test_replay(selection):
    report = execute([sys.executable, REPLAY, "-j", "1", "-v", *selection.split()]).stdout
    assert re.search(r"^[1-9]\d* passed, 0 failed, 0 skipped$", report, re.M), report
