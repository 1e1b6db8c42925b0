"""The model stands in for the simulator, but issues no instructions and so counts none."""


def enabled() -> bool:
    return True


def clear_stats() -> None:
    """There are no counters to clear."""


def stats() -> dict[str, int]:
    return {}
