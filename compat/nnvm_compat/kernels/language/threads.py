"""Shares a layer's jobs among the threads of TVM's runtime, each with scratch memory of its own."""

import contextlib
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeVar

from nnvm_compat.kernels.language import llvm_ir, routine
from nnvm_compat.kernels.language.llvm_ir import (
    Index,
    Number,
    emit,
    loop,
    maximum,
    minimum,
    select,
    when,
)
from nnvm_compat.kernels.language.memory import CACHE_LINE, Floats, Pointer, round_up, slots, text

PlanT = TypeVar("PlanT", bound=tuple[routine.Argument, ...])

FAILURE = "a kernel could not get its scratch memory or its threads"

_WORTH_THREADS = 10_000  # cycles; waking the others and sharing the data takes a few thousand
_USUAL_THREADS = {2: 1.0, 4: 0.5}  # each with its weight
_WORTH_TAKING = 4000  # cycles of another thread's work
_PIECES_IN_A_SHARE = 8
_LAST_PIECES = 2  # of those, which another thread may take
_MOST_TAKERS = 8  # threads; with more, each keeps to its share
_CLAIMS = 3  # their address's slot in a closure
_LINE = 8  # slots; each thread's claims have a cache line
_SLACK = 4 * CACHE_LINE  # a vector may reach past the end of its row
_CPU = "i32 1, i32 0"  # TVM's device type and number


class JobRange(NamedTuple):
    """A range of jobs."""

    first: Index
    total: Index
    previous: Index = -1  # the last job that this thread did, whose work is still in its scratch

    @contextlib.contextmanager
    def each(self) -> Iterator[Number]:
        """A loop over the jobs' numbers."""
        with loop(self.total) as step:
            yield self.first + step

    @contextlib.contextmanager
    def by_rows(self, period: Index) -> Iterator[tuple[Number, "JobRange"]]:
        """A loop over rows of `period` jobs, which gives each row and its part of this range."""
        end = self.first + self.total
        first_row = llvm_ir.index(self.first) // period
        with loop((end + period - 1) // period - first_row) as step:
            start = (first_row + step) * period
            first = maximum(self.first - start, 0)
            behind = self.previous - start
            previous = select(step.equals(0) & (behind < period), behind, -1)
            yield first_row + step, JobRange(first, minimum(end - start, period) - first, previous)

    @property
    def is_fresh(self) -> Number:
        """Whether the thread's last job, if it had one, was of another row."""
        return llvm_ir.index(self.previous) < 0


def longest_share(costs: Sequence[float]) -> float:
    """How long jobs of these costs take, as a total for the usual numbers of threads."""
    ends = [0, *itertools.accumulate(costs)]
    return sum(
        weight
        * max(
            ends[len(costs) * (n + 1) // count] - ends[len(costs) * n // count]
            for n in range(count)
        )
        for count, weight in _USUAL_THREADS.items()
    )


class Scratch:
    """The layout of a thread's scratch memory."""

    def __init__(self) -> None:
        self.floats = 0

    def take(self, floats: int) -> int:
        """The offset of a new piece of that size."""
        start = self.floats
        self.floats += round_up(floats, CACHE_LINE) + _SLACK
        return start


def _runtime(name: str, result: str, arguments: Sequence[str]) -> str:
    if routine.module().links_runtime:
        kinds = [part.split()[0] for argument in arguments for part in argument.split(", ")]
        function = llvm_ir.declared(name, result, kinds)
    else:
        slot = f"@__{name} = linkonce dllexport global ptr null"
        routine.module().declarations[f"__{name}"] = slot
        function = Pointer(f"@__{name}").get("ptr")
    call = f"call {result} {function}({', '.join(arguments)})"
    if result != "void":
        return llvm_ir.result_of(call)
    emit(call)
    return ""


def fail_if(condition: Number, message: str = "") -> None:
    """Return a failing status from the current function if the condition holds."""
    with when(condition):
        if message:
            _runtime("TVMAPISetLastError", "void", [str(text(message))])
        llvm_ir.leave("i32 -1")


@contextlib.contextmanager
def workspace(floats: Index) -> Iterator[Floats]:
    """Memory from TVM's pool, for a block in a function that returns a status."""
    size = llvm_ir.index(floats * 4)
    start = Floats(_runtime("TVMBackendAllocWorkspace", "ptr", [_CPU, str(size), "i32 2, i32 32"]))
    fail_if(start.is_null())
    yield start
    _runtime("TVMBackendFreeWorkspace", "i32", [_CPU, str(start)])


def parallel_for(
    task: Callable[[PlanT, JobRange, Floats], None],
    plan: PlanT,
    jobs: int,
    cycles: float,
    scratch: Scratch,
    grain: int = 1,
) -> None:
    """Call `task` with the plan, some jobs and a thread's scratch. `cycles` is for all the jobs.

    A thread that is done takes the last jobs of a slower one, in runs of at least `grain`.
    """
    module = routine.module()
    entry = module.once(task, task.__name__, lambda name: _define(name, task, type(plan)))
    least = max(grain, math.ceil(jobs * _WORTH_TAKING / max(cycles, 1)))
    closure = slots(routine.flattened([jobs, max(1, scratch.floats), least, 0, plan]))
    launch = module.once(_define_launch, "launch", _define_launch)
    is_shared = int(jobs > 1 and cycles >= _WORTH_THREADS)
    status = llvm_ir.result_of(f"call i32 {launch}(ptr {entry}, {closure}, i1 {is_shared})")
    fail_if(Number(status, "i32").differs(0))


def _define_launch(name: str) -> None:
    module = routine.module()
    module.declarations["alone"] = "@nnvm.alone = private constant {ptr, i32} {ptr null, i32 1}"
    with module.defining("i32", name, ["ptr %task", "ptr %closure", "i1 %is_shared"]):
        with when(Number("%is_shared", "i1")):
            claims = slots([], room=_MOST_TAKERS * _LINE)
            with loop(_MOST_TAKERS) as number:
                (claims + number * _LINE).put(llvm_ir.index(0))
            (Pointer("%closure") + _CLAIMS).put(claims)
            status = _runtime("TVMBackendParallelLaunch", "i32", ["ptr %task, ptr %closure, i32 0"])
            llvm_ir.leave(f"i32 {status}")
        status = llvm_ir.result_of("call i32 %task(i32 0, ptr @nnvm.alone, ptr %closure)")
        emit(f"ret i32 {status}")


def _define(name: str, task: Callable[[PlanT, JobRange, Floats], None], kind: type[PlanT]) -> None:
    with routine.module().defining("i32", name, ["i32 %thread", "ptr %group", "ptr %closure"]):
        positions = itertools.count()

        def next_value(of_type: str) -> str:
            return (Pointer("%closure") + next(positions)).get(of_type)

        jobs, floats, least = (Number(next_value(llvm_ir.INDEX)) for _ in range(3))
        claims = Pointer(next_value("ptr"))
        size = Pointer(llvm_ir.result_of("getelementptr {ptr, i32}, ptr %group, i32 0, i32 1"))
        threads = Number(size.get("i32"), "i32").cast("zext", llvm_ir.INDEX)
        thread = Number("%thread", "i32").cast("zext", llvm_ir.INDEX)
        plan = routine.rebuilt(kind, next_value)
        with (
            when(llvm_ir.index(_share(jobs, thread, threads).total) > 0),
            workspace(floats) as scratch,
            _claimed(jobs, least, thread, threads, claims) as own,
        ):
            task(plan, own, scratch)
        emit("ret i32 0")


def _share(jobs: Number, thread: Number, threads: Number) -> JobRange:
    first = jobs * thread // threads
    return JobRange(first, jobs * (thread + 1) // threads - first)


@contextlib.contextmanager
def _claimed(
    jobs: Number, least: Number, thread: Number, threads: Number, claims: Pointer
) -> Iterator[JobRange]:
    """A loop over a thread's share, of which the last pieces go to whoever comes to them first.

    It then tries its neighbour's, from the end. On a busy host, cores seldom run equally fast.
    """
    if not routine.cpu().have_atomics:
        yield _share(jobs, thread, threads)
        return
    size = maximum(jobs // threads // _PIECES_IN_A_SHARE, least)
    is_shared = (threads > 1) & (threads <= _MOST_TAKERS)
    pieces = select(is_shared, minimum(jobs // threads // (2 * size), _LAST_PIECES), 0)
    previous = [llvm_ir.index(-1)]
    with loop(1 + 2 * pieces, previous) as step:
        is_own = step <= pieces
        owner = select(is_own, thread, select(thread + 1 < threads, thread + 1, 0))
        from_end = select(is_own, pieces - step, step - pieces - 1)
        share = _share(jobs, owner, threads)
        end = share.first + share.total - from_end * size
        first = select(step.equals(0), llvm_ir.index(share.first), end - size)
        is_free = [step.equals(0)]
        with when(step > 0, is_free):
            bit = llvm_ir.index(1).binary("shl", "", from_end)
            claim = f"atomicrmw or {claims + owner * _LINE}, {bit} monotonic"
            is_free[0] = (Number(llvm_ir.result_of(claim)) & bit).equals(0)
        with when(is_free[0], previous):
            yield JobRange(first, end - first, previous[0])
            previous[0] = end - 1
