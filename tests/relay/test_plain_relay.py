"""Relay code that never imports nnvm, with the start-up hook on."""

import numpy as np
import pytest
import tvm
from tvm import relay
from tvm.relay import ir_pass

from support import close, python


def evaluate(expr, **inputs):
    module = relay.Module.from_expr(expr)
    return (
        relay.create_executor("graph", module, ctx=tvm.cpu(), target="llvm")
        .evaluate()(**inputs)
        .numpy()
    )


@pytest.mark.parametrize("name", ["floor_divide", "floor_mod"])
def test_kernels_that_current_llvm_rejects(name):
    a, b = (relay.var(letter, shape=(4, 32), dtype="int32") for letter in "ab")
    left, right = np.arange(-64, 64, dtype="int32").reshape(4, 32), np.full((4, 32), -7, "int32")
    expected = {"floor_divide": left // right, "floor_mod": left % right}[name]
    np.testing.assert_array_equal(evaluate(getattr(relay, name)(a, b), a=left, b=right), expected)


def test_bilinear_resize_compiles():
    image = relay.var("image", shape=(1, 1, 2, 2))
    resized = relay.image.resize2d(image, (2, 4), coordinate_transformation_mode="align_corners")
    close(evaluate(resized, image=np.array([[[[0, 3], [4, 7]]]], "float32")).ravel(), range(8))


def test_the_hook_does_not_change_what_relay_builds():
    source = """
        import tvm
        from tvm import relay
        x = relay.var("x", shape=(1, 3, 8, 8))
        net = relay.nn.relu(relay.nn.conv2d(x, relay.var("w"), channels=4, kernel_size=(3, 3)))
        built = relay.build(tvm.IRModule.from_expr(net), "llvm")
        print(built.get_graph_json(), built.get_lib().get_source("asm"), tvm.runtime.num_threads())
    """
    with_hook = python(source, TVM_NUM_THREADS=None).stdout
    assert with_hook == python(source, TVM_NUM_THREADS=None, NNVM_COMPAT_DISABLE=1).stdout


def test_ir_pass_works_on_expressions():
    x = relay.var("x", shape=(2,))
    total = x + relay.const(1.0) * relay.const(2.0)
    assert ir_pass.infer_type(total).checked_type.concrete_shape == (2,)
    assert list(ir_pass.free_vars(total)) == [x]
    folded = ir_pass.fold_constant(relay.Function([x], total))
    assert ir_pass.alpha_equal(
        folded, ir_pass.infer_type(relay.Function([x], x + relay.const(2.0)))
    )
    assert not ir_pass.alpha_equal(folded, ir_pass.infer_type(relay.Function([x], total)))
    assert isinstance(tvm.IRModule(), relay.Module)
