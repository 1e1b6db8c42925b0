"""Relay code of TVM 0.6 and 0.7 that needs only the start-up hook."""

import numpy as np
import pytest
import tvm
from tvm import autotvm, relay
from tvm.contrib import graph_runtime
from tvm.relay import testing, transform
from tvm.relay.backend import compile_engine, interpreter, vm
from tvm.relay.prelude import Prelude

from nnvm_compat import NNVMError
from support import close, noise

IMAGE = relay.var("image", shape=(1, 2, 4, 4))
INDICES = relay.const(np.array([1, 9], "int32"))
BYTES = relay.var("bytes", shape=(1, 2, 4, 4), dtype="int8")
HALF, ONE = relay.const(0.5), relay.const(1)
nn, qnn = relay.nn, relay.qnn.op


def evaluate(expr, *inputs, kind="graph"):
    executor = relay.create_executor(kind, relay.Module.from_expr(expr), ctx=tvm.cpu())
    return executor.evaluate()(*inputs)


SAME_CALLS = {
    "pool, no padding": lambda: (
        nn.max_pool2d(IMAGE, (2, 2), (2, 2), (0, 0)),
        nn.max_pool2d(IMAGE, (2, 2), (2, 2), dilation=(1, 1)),
    ),
    "pool, layout": lambda: (
        nn.avg_pool2d(IMAGE, (2, 2), (1, 1), (1, 1), "NHWC", True),
        nn.avg_pool2d(IMAGE, (2, 2), padding=(1, 1), layout="NHWC", ceil_mode=True),
    ),
    "pool, today's dilation": lambda: (
        nn.max_pool2d(IMAGE, (2, 2), (1, 1), (2, 2)),
        nn.max_pool2d(IMAGE, (2, 2), dilation=(2, 2)),
    ),
    "pool gradient": lambda: (
        nn.max_pool2d_grad(IMAGE, IMAGE, (1, 1), (1, 1), (0, 0), "NCHW", True),
        nn.max_pool2d_grad(IMAGE, IMAGE, ceil_mode=True),
    ),
    "take": lambda: (
        relay.take(IMAGE, INDICES, 2, "wrap"),
        relay.take(IMAGE, INDICES, 2, mode="wrap"),
    ),
    "slice": lambda: (
        relay.op.strided_slice(IMAGE, [0], [1], [1], "size"),
        relay.strided_slice(IMAGE, [0], [1], slice_mode="size"),
    ),
    "upsampling": lambda: (
        nn.upsampling(IMAGE, scale=2, method="BILINEAR"),
        nn.upsampling(IMAGE, 2, 2, method="bilinear"),
    ),
    "resize 0.6": lambda: (
        relay.image.resize(IMAGE, (3, 3), "NCHW", "bicubic", False),
        relay.image.resize2d(
            IMAGE, (3, 3), method="cubic", coordinate_transformation_mode="asymmetric"
        ),
    ),
    "resize 0.7": lambda: (
        relay.image.resize(IMAGE, (3, 3), coordinate_transformation_mode="half_pixel"),
        relay.image.resize2d(IMAGE, (3, 3)),
    ),
    "resize3d": lambda: (
        relay.image.resize3d(IMAGE, (3, 3, 3), "NDHWC", "trilinear"),
        relay.image.resize3d(IMAGE, (3, 3, 3), layout="NDHWC"),
    ),
    "batch_matmul": lambda: (nn.batch_matmul(y=BYTES, x=IMAGE), nn.batch_matmul(IMAGE, BYTES)),
    "scatter_add": lambda: (
        relay.scatter_add(IMAGE, BYTES, IMAGE, 1),
        relay.scatter_elements(IMAGE, BYTES, IMAGE, 1, "add"),
    ),
    "quantize": lambda: (
        qnn.quantize(IMAGE, 0.5, 1, "uint8"),
        qnn.quantize(IMAGE, HALF, ONE, out_dtype="uint8"),
    ),
    "requantize 0.7": lambda: (
        qnn.requantize(BYTES, HALF, ONE, HALF, ONE, 1, "UPWARD", "uint8"),
        qnn.requantize(BYTES, HALF, ONE, HALF, ONE, 1, "UPWARD", out_dtype="uint8"),
    ),
    "quantized conv2d": lambda: (
        qnn.conv2d(BYTES, BYTES, 1, 1, 0.5, 0.5, (2, 2)),
        qnn.conv2d(BYTES, BYTES, ONE, ONE, HALF, HALF, None, None, (2, 2)),
    ),
    "quantized concatenate": lambda: (
        qnn.concatenate([BYTES], [0.5], [1], 0.5, 1, axis=1),
        qnn.concatenate([BYTES], [HALF], [ONE], HALF, ONE, axis=1),
    ),
}


@pytest.mark.parametrize("name", SAME_CALLS)
def test_an_old_call_makes_todays_expression(name):
    relay.analysis.assert_alpha_equal(*SAME_CALLS[name]())


def test_resize_does_not_guess_which_release_s_default_is_meant():
    with pytest.raises(NNVMError, match=r"align_corners=True for 0\.6"):
        relay.image.resize(IMAGE, (3, 3))


def test_suppression_without_indices():
    boxes = np.array(
        [[[0, 0.5, 0, 0, 4, 4], [0, 0.9, 0, 0, 4, 5], [0, 0.7, 8, 8, 9, 9]]], "float32"
    )
    data, count = relay.var("data", shape=boxes.shape), relay.const(np.array([3], "int32"))
    kept = relay.vision.non_max_suppression(data, count, -1, 0.5)
    assert evaluate(kept, boxes).asnumpy().tolist() == [[1, 2, -1]]


def test_equality():
    x, y = (relay.var(name, shape=(2,)) for name in "xy")
    assert relay.alpha_equal(relay.Function([x], -x), relay.expr.Function([y], -y))
    assert not relay.analysis.alpha_equal(-x, -y) and relay.analysis.graph_equal(-x, -y)
    with pytest.raises(ValueError, match="StructuralEqual"):
        relay.analysis.assert_graph_equal(-x, relay.abs(y))


def test_a_function_marked_with_set_attribute_partitions():
    a, x = (relay.var(name, shape=(2,)) for name in "ax")
    inner = relay.Function([a], nn.relu(a + a))
    inner = inner.set_attribute("Composite", tvm.expr.StringImm("board.add_relu"))
    assert inner.get_attribute("Composite").value == "board.add_relu"
    assert inner.get_attribute("Compiler") is None
    steps = [transform.AnnotateTarget("board"), transform.PartitionGraph()]
    module = relay.Sequential(steps)(relay.Module.from_expr(relay.tanh(inner(x))))
    tanh = module["main"].body
    region = module[tanh.args[0].op]
    assert tanh.op.name == "tanh" and region.get_attribute("Compiler") == "board"
    assert region.body.op.attrs["Composite"] == "board.add_relu"


def test_a_target_is_asked_with_attributes_and_arguments():
    relay.op.register("clip", "target.early", lambda attrs, args: attrs.a_max == 6)
    module = relay.Module.from_expr(relay.clip(relay.clip(IMAGE, 0, 6), 0, 5))
    module = transform.PartitionGraph()(transform.AnnotateTarget("early")(module))
    assert module[module["main"].body.args[0].op].body.attrs.a_max == 6


def test_the_external_symbol_is_todays_global_symbol():
    marked = relay.Function([], ONE).set_attribute("ExternalSymbol", tvm.make.StringImm("f_0"))
    assert marked.attrs["global_symbol"] == marked.get_attribute("ExternalSymbol") == "f_0"


@pytest.mark.parametrize("mode", ["higher_order", "first_order"])
def test_the_gradient_of_an_untyped_graph(mode):
    x = relay.var("x", shape=(3,))
    shared = relay.exp(x)
    backward = transform.gradient(relay.Function([x], shared * shared), mode=mode)
    _, (gradient,) = evaluate(backward, noise(3), kind="debug")
    close(gradient.asnumpy(), 2 * np.exp(2 * noise(3)))


def test_the_gradient_through_a_global_function():
    x, y = (relay.var(name, shape=(3,)) for name in "xy")
    square, outer, shared = relay.GlobalVar("square"), relay.GlobalVar("outer"), -x
    module = tvm.IRModule({square: relay.Function([x], shared * shared)})
    module[outer] = relay.Function([y], square(square(y)))
    module["main"] = transform.gradient(outer, module)
    _, (gradient,) = relay.create_executor(mod=transform.InferType()(module)).evaluate()(noise(3))
    close(gradient.asnumpy(), 4 * noise(3) ** 3)


def test_annotations_become_copies_between_devices():
    x = relay.var("x", shape=(2,))
    module = relay.Module.from_expr(relay.exp(relay.annotation.on_device(-x, tvm.gpu())))
    copied = transform.RewriteAnnotatedOps(tvm.cpu().device_type)(module)
    expected = relay.Module.from_expr(relay.exp(relay.device_copy(-x, tvm.gpu(), tvm.cpu())))
    relay.analysis.assert_alpha_equal(copied, expected)


def test_the_three_results_of_build():
    x, w = (relay.var(name, shape=(2,)) for name in "xw")
    with relay.build_config(1, tvm.cpu(), None, {"FoldConstant"}) as context:
        assert list(context.disabled_pass) == ["FoldConstant"]
        built = relay.build(relay.Module.from_expr(x * w), "llvm", None, {"w": noise(2)})
    graph, lib, params = built
    assert graph == built[0] == built.get_json() and len(tuple(built)) == 3
    module = graph_runtime.create(graph, lib, tvm.cpu())
    module.run(x=noise(2), **params)
    close(module.get_output(0).asnumpy(), noise(2) ** 2)
    compile_engine.get().clear()


def test_a_pass_context_traces():
    seen = []
    with relay.PassContext(trace=lambda mod, info, before: seen.append((info.name, before))):
        transform.InferType()(tvm.IRModule.from_expr(ONE))
    assert seen == [("InferType", True), ("InferType", False)]


def test_tasks_are_extracted_for_operators_given_as_functions():
    net = nn.dense(nn.batch_flatten(nn.conv2d(IMAGE, IMAGE)), relay.var("w"), units=2)
    function = relay.Module.from_expr(net)["main"]
    tasks = autotvm.task.extract_from_program(function, {}, (relay.op.nn.dense,), "llvm")
    assert tasks and all("dense" in task.name for task in tasks)


def test_values_and_the_virtual_machine():
    x = relay.var("x", shape=(2,))
    machine = vm.VirtualMachine(vm.compile(relay.Module.from_expr(relay.Tuple([x, -x])), "llvm"))
    machine.init(tvm.cpu())
    result = machine.run(vm.Tensor(noise(2)))
    assert isinstance(result, interpreter.TupleValue)
    assert isinstance(result.fields[1], interpreter.TensorValue)
    close(result.fields[1].asnumpy(), -noise(2))
    assert interpreter.TupleValue(interpreter.Value.from_scalar(4))[0].asnumpy() == 4


@pytest.mark.slow
def test_the_prelude_and_its_numbers():
    p = Prelude()
    testing.add_nat_definitions(p)
    one = p.s(p.z())
    items = p.nat_update(p.cons(one, p.cons(one, p.nil())), one, p.add(one, p.double(one)))
    total = p.nat_iterate(p.double, p.s(one))(p.nat_nth(items, one))
    assert testing.count(p, relay.create_executor(mod=p.mod).evaluate(total)) == 12
    assert p.get_var("tensor1", "int32").name_hint == "tensor1_int32" and not hasattr(p, "absent")


def test_old_text():
    module = relay.fromtext("v0.0.4\ndef @main(%x: Tensor[(2), float32]) { %x + %x }")
    assert module["main"].body.op.name == "add"
    source = "v0.0.4 def @main(%f: fn(int8, int8) -> int8) -> (fn(int8, int8) -> int8) { %f }"
    assert isinstance(relay.fromtext(source)["main"].ret_type, relay.FuncType)
    total = relay.const(1) + relay.const(1)
    assert relay.alpha_equal(relay.fromtext("v0.0.4 1 + 1"), total)
    assert relay.alpha_equal(relay.fromtext(total.astext()), total)
    assert relay.Span(relay.SourceName("model"), 3, 7).column == 7


def test_rules_with_old_signatures():
    name = "test.early.triple"
    relay.op.register(name)
    op = relay.op.get(name)
    op.set_num_inputs(1)
    op.add_type_rel("Identity")
    relay.op.register(name, "TOpPattern", relay.op.OpPattern.ELEMWISE)
    relay.op.register_schedule(name, relay.op.schedule_injective)
    relay.op.register_compute(name, lambda attrs, inputs, out_type, target: [inputs[0] * 3.0])
    tripled = relay.Call(op, [relay.var("x", shape=(2,))])
    close(evaluate(tripled, noise(2)).asnumpy(), 3 * noise(2))

    def alter(attrs, inputs, tinfos):
        return relay.abs(inputs[0])

    with testing.temp_op_attr.TempOpAttr(name, "FTVMAlterOpLayout", alter):
        assert testing.run_opt_pass(tripled, transform.AlterOpLayout()).op.name == "abs"


def test_a_workloads_dtype_keeps_its_place():
    module, _ = testing.dcgan.get_workload(1, (3, 64, 64), 2, 4, "float64")
    assert module["main"].ret_type.dtype == "float64"


def test_make_and_ir_pass():
    n = tvm.var("n")
    assert tvm.ir_pass.Equal(tvm.ir_pass.Simplify(tvm.make.Add(n, n) - n), n)
    assert tvm.ir_pass.ExprUseVar(n + 1, n) and not tvm.ir_pass.ExprUseVar(n + 1, tvm.var("m"))
    assert tvm.make.range_by_min_extent(2, 3).extent == 3
    assert tvm.make.node("attrs.TestAttrs", name="old").name == "old"
    assert tvm.make.Call("float32", "exp", [1.0], 5, None, 0).op.name == "tir.exp"


def test_a_lowering_pass_on_statements_and_an_intrinsic():
    def subtracting(stmt):
        return tvm.ir_pass.IRTransform(stmt, None, lambda e: e.a - e.b, ["Add"])

    tvm.register_intrin_rule("default", "test_halve", lambda call: call.args[0] * 0.5)
    a = tvm.placeholder((2,))
    b = tvm.compute((2,), lambda i: tvm.call_pure_intrin("float32", "test_halve", a[i]) + 1.0)
    with tvm.build_config(add_lower_pass=[(1, subtracting)]):
        kernel = tvm.build(tvm.create_schedule(b.op), [a, b], "llvm", None, "halve")
    out = tvm.nd.empty((2,))
    kernel["halve"](tvm.nd.array(noise(2)), out)
    close(out.asnumpy(), noise(2) / 2 - 1)


def test_plain_python_leaves_modules_untyped():
    assert tvm.IRModule.from_expr(-IMAGE)["main"].ret_type is None
