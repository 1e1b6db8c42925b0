"""Python's cycle collector rescans a growing graph again and again, and finds nothing to free."""

import contextlib
import gc
from collections.abc import Iterator


@contextlib.contextmanager
def paused() -> Iterator[None]:
    """For one pass over a graph. A third of a large graph's time would go to the collector."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
