"""`dense` on a few rows. Relay's default repacks all the weights on every run."""

from typing import Any

from tvm import te, tir

from nnvm_compat.compiler.kernels.convolution import parallel
from nnvm_compat.compiler.kernels.tiles import Vectors, ceil_div

MOST_ROWS = 8  # with more, packing pays for itself
_UNITS_AT_ONCE = 4


def dense(data: Any, weight: Any, cpu: Vectors) -> Any:
    (rows, depth), units = map(int, data.shape), int(weight.shape[0])
    step, vector = min(units, _UNITS_AT_ONCE), f"float32x{cpu.lanes}"
    whole, rest = divmod(depth, cpu.lanes)

    def product(inputs: Any, weights: Any, result: Any) -> Any:
        code = tir.ir_builder.create()
        with parallel(code, {"block": ceil_div(units, step), "row": rows}, units * depth) as job:
            row, first = job["row"], tir.min(job["block"] * step, units - step)
            sums = code.allocate(vector, step, name="sums", scope="local")
            with code.for_range(0, step) as unit:
                sums[unit] = tir.const(0, vector)
            with code.for_range(0, whole) as part, code.for_range(0, step) as unit:
                start = part * cpu.lanes
                factors = weights.vload([first + unit, start], vector)
                sums[unit] += inputs.vload([row, start], vector) * factors
            lanes = code.allocate("float32", cpu.lanes, name="lanes", scope="local")
            with code.for_range(0, step) as unit:
                lanes[tir.Ramp(0, 1, cpu.lanes)] = sums[unit]
                with code.for_range(0, cpu.lanes - 1) as lane:
                    lanes[0] += lanes[lane + 1]
                with code.for_range(0, rest) as extra:
                    column = depth - rest + extra
                    lanes[0] += inputs[row, column] * weights[first + unit, column]
                code.emit(result.vstore([row, first + unit], lanes[0]))
        return code.get()

    sums = te.extern(
        (rows, units), [data, weight], lambda i, o: product(*i, *o), name="product", dtype="float32"
    )
    return te.compute(sums.shape, lambda row, unit: sums[row, unit], name="dense", tag="injective")
