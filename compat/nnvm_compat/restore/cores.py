"""How many threads TVM should run on."""

import math
import os
from pathlib import Path

_THREAD_VARIABLES = ("TVM_NUM_THREADS", "OMP_NUM_THREADS")


def system_file(path: str) -> str:
    try:
        return Path(path).read_text()
    except OSError:
        return ""


def physical_cores() -> int:
    """Physical cores, within what the affinity mask and a container's quota allow."""
    import psutil

    limits = [psutil.cpu_count(logical=False) or os.cpu_count() or 1]
    if hasattr(os, "sched_getaffinity"):
        limits.append(len(os.sched_getaffinity(0)))
    quota, _, period = system_file("/sys/fs/cgroup/cpu.max").partition(" ")
    if quota.isdigit():
        limits.append(math.ceil(int(quota) / int(period)))
    return max(1, min(limits))


def threads() -> int:
    """How many the user allows."""
    chosen = (os.environ.get(name, "") for name in _THREAD_VARIABLES)
    return next((int(text) for text in chosen if text.isdecimal() and int(text)), physical_cores())


def use_physical_cores() -> None:
    """TVM takes half the logical CPUs, which idles cores wherever there is no hyper-threading."""
    if not any(map(os.environ.get, _THREAD_VARIABLES)):
        os.environ["TVM_NUM_THREADS"] = str(physical_cores())
