"""Arm's floating-point ABI, and what this LLVM lacks."""

import pytest
import tvm
from tvm import relay

import nnvm
import nnvm.symbol as sym


def build(target, **options):
    return nnvm.compiler.build(sym.exp(sym.Variable("x")), target, {"x": (4,)}, **options)


@pytest.mark.parametrize(
    "make, abi",
    [
        (lambda: tvm.target.arm_cpu("rasp3b"), "hard"),
        (lambda: tvm.target.arm_cpu("pynq"), "hard"),
        (lambda: tvm.target.Target({"kind": "llvm", "mtriple": "thumbv7em-none-eabihf"}), "hard"),
        (lambda: tvm.target.Target("opencl", "llvm -target=armv7l-linux-musleabihf").host, "hard"),
        (lambda: tvm.target.create("llvm -target=armv7l-linux-gnueabihf -mfloat-abi=soft"), "soft"),
        (lambda: tvm.target.create("llvm -target=arm-linux-androideabi"), None),
        (lambda: tvm.target.arm_cpu("rk3399"), None),
    ],
)
def test_the_float_abi_follows_the_triple(make, abi):
    assert make().attrs.get("mfloat-abi") == abi


@pytest.mark.parametrize("triple", ["armv7l-linux-gnueabihf", "thumbv7em-none-eabihf"])
def test_a_hard_float_build_converts_long_integers_by_the_abis_own_functions(triple):
    net = sym.cast(sym.Variable("x", shape=(4,)), dtype="float32")
    _, lib, _ = nnvm.compiler.build(net, f"llvm -mtriple={triple}", dtype={"x": "int64"})
    assert "__aeabi_l2f" in lib.get_source("asm")


def test_a_hard_float_build_passes_floats_in_registers():
    assert ".eabi_attribute\t28, 1" in build(tvm.target.arm_cpu("rasp3b"))[1].get_source("asm")


def with_relay(target):
    relay.build(tvm.IRModule.from_expr(relay.exp(relay.var("x", shape=(4,)))), target)


def with_expressions(target):
    a = tvm.te.placeholder((4,))
    b = tvm.te.compute((4,), lambda i: a[i] + 1)
    tvm.build(tvm.te.create_schedule(b.op), [a, b], target)


def as_host(target):
    build("opencl", target_host=target)


@pytest.mark.parametrize("compile_for", [build, with_relay, with_expressions, as_host])
@pytest.mark.parametrize("architecture", ["aarch46", "armhf"])
def test_an_unknown_architecture_lists_the_known(compile_for, architecture):
    with pytest.raises(nnvm.NNVMError, match=f"no architecture '{architecture}'.*It has .*x86_64"):
        compile_for(f"llvm -mtriple={architecture}-linux-gnu")


def test_an_unknown_cpu_lists_the_known():
    with pytest.raises(ValueError, match=r"did you mean 'cortex-a53'.*It has .*cortex-a72"):
        build("llvm -target=aarch64-linux-gnu -mcpu=cortexa53")


def test_a_cpu_too_old_for_its_triple():
    with pytest.raises(nnvm.NNVMError, match="cannot run the 64-bit code"):
        with_relay("llvm -mtriple=x86_64-linux-gnu -mcpu=i686")


@pytest.mark.parametrize("triple", ["arm64-linux-android", "i686-linux-gnu", "armv6-linux-gnueabi"])
def test_other_spellings_of_an_architecture_build(triple):
    assert "target triple" in build(f"llvm -target={triple}")[1].get_source()


def test_loading_a_boards_library_names_the_cause(tmp_path):
    build("llvm -target=armv7l-linux-gnueabihf")[1].save(tmp_path / "net.o")
    with pytest.raises(nnvm.NNVMError, match=r"net\.o: it was built for another processor"):
        tvm.module.load(tmp_path / "net.o")
