"""Functions that TVM still has, but whose old arguments only the shim takes.

Each adapter in the table of restored names has a line in `ADAPTERS`. One that has none marks
every call, and tests/port/test_restored.py asks for its line.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import libcst as cst

from nnvm_compat.port.analysis import names, syntax
from nnvm_compat.port.analysis import values as v
from nnvm_compat.port.analysis.syntax import Declined
from nnvm_compat.port.analysis.uses import File, Use
from nnvm_compat.port.fixers.registry import to_helper
from nnvm_compat.restore import table
from nnvm_compat.restore.table import Change
from nnvm_compat.restore.table.change import short_name

CallTest = Callable[[File, cst.Call], bool]


class OldForm(NamedTuple):
    """The signs that a call is in the old form. With none given, every call is."""

    keywords: str = ""  # any of these
    positional: int = 0  # or at least this many positional arguments
    test: CallTest | None = None  # or this
    renames: dict[str, str | None] | None = None  # keywords that port; None drops one
    helper: str = ""  # the helper module's copy of the adapter, if it has one


class Elsewhere(NamedTuple):
    """An adapter for which no call is marked here, with the reason."""

    why: str


def _is_text(position: int) -> CallTest:
    def test(file: File, call: cst.Call) -> bool:
        given = syntax.argument(call, position, "")
        return given is not None and v.may_be_text(file.flow[given.value])

    return test


def _lacks(keyword: str, position: int) -> CallTest:
    return lambda file, call: syntax.argument(call, position, keyword) is None


def _either(*tests: CallTest) -> CallTest:
    return lambda file, call: any(test(file, call) for test in tests)


def _has_old_method(file: File, call: cst.Call) -> bool:
    texts = (text for arg in call.args for text in v.texts(file.flow[arg.value]))
    return any(text == "BILINEAR" or (text.isupper() and "_" in text) for text in texts)


def _has_none_bound(file: File, call: cst.Call) -> bool:
    return any(v.NONE in file.flow.heap.items(file.flow[arg.value]) for arg in call.args[1:4])


def _has_numbers(file: File, call: cst.Call) -> bool:
    scales = [
        arg for key, arg in syntax.keywords(call).items() if "scale" in key or "zero_point" in key
    ]
    given = [file.definition(arg.value) for arg in (*call.args[1:3], *scales)]
    return any(isinstance(syntax.constant(node), int | float | list) for node in given)


def _is_old_task(file: File, call: cst.Call) -> bool:
    name = syntax.argument(call, 0, "task_name") or syntax.keywords(call).get("func_name")
    value = file.flow[name.value] if name else v.NOTHING
    return value != v.having(value, v.TEXT) or any(t.startswith("topi_") for t in v.texts(value))


def _takes_functions(file: File, call: cst.Call) -> bool:
    operators = syntax.keywords(call).get("ops")
    return bool(operators and v.refs(file.flow.heap.items(file.flow[operators.value])))


def _registers_cuda_compiler(file: File, call: cst.Call) -> bool:
    return any(_CUDA_COMPILER in v.texts(file.flow[arg.value]) for arg in call.args)


def _may_rank(file: File, call: cst.Call) -> bool:
    """Whether a tuner's loss may be "rank", and is not written out in the call."""
    loss = syntax.argument(call, 3, "loss_type")
    return loss is not None and not isinstance(loss.value, cst.SimpleString)


def _checks(file: File, call: cst.Call) -> bool:
    given = syntax.keywords(call).get("check_correctness")
    return given is not None and syntax.constant(file.definition(given.value)) is not False


def _has_options_first(file: File, call: cst.Call) -> bool:
    first = syntax.argument(call, 0, "")
    value = file.flow[first.value] if first else v.NOTHING
    is_old = v.containers(value) or any(text.startswith("-") for text in v.texts(value))
    return bool(is_old) and not file.on_cpu  # where the call is replaced whole


_lacks_dilation = _either(_lacks("dilation", 4), _is_text(4))
_CUDA_COMPILER = "tvm_callback_cuda_compile"
_NEVER = 99  # positional arguments
_ERRORS = Elsewhere("it changes only how a failure is reported")
_INTERNAL = Elsewhere("it serves the shim's own build")
_TYPES = Elsewhere("early_relay marks the code that relied on types being inferred at each step")
ADAPTERS: dict[str, OldForm | Elsewhere] = {
    "functools.cache": Elsewhere("it only saves time"),
    "relay.build.extracting_tasks": OldForm("func funcs template_keys", 3, _takes_functions),
    "relay.build.indexing_results": _TYPES,
    "relay.build.relay_build": OldForm("", 4, renames={"mod": "ir_mod", "func": "ir_mod"}),
    "relay.build.tvm_build": OldForm(test=_is_text(4)),
    "relay.build.virtual_machine": OldForm("ctx", test=_lacks("device", 1)),
    "relay.convolutions.conv2d": _TYPES,
    "relay.convolutions.conv2d_transpose": _TYPES,
    "relay.functions.with_attr": _TYPES,
    "relay.operators.non_max_suppression": OldForm("max_output_size", test=_lacks("indices", 2)),
    "relay.operators.pool": OldForm(positional=4),
    "relay.operators.pool_gradient": OldForm(positional=7),
    "relay.operators.resize3d": OldForm("align_corners", test=_is_text(2)),
    "relay.operators.strided_slice": OldForm(test=_either(_is_text(4), _has_none_bound)),
    "relay.operators.take": OldForm(test=_is_text(3)),
    "relay.operators.upsampling": OldForm("scale", test=_either(_is_text(2), _has_old_method)),
    "relay.passes.dead_code_elimination": _TYPES,
    "relay.passes.gradient": _TYPES,
    "relay.passes.pass_context": OldForm("fallback_device trace", 2),
    "relay.passes.to_cps": _TYPES,
    "relay.qnn.taking_numbers": OldForm(test=_has_numbers),
    "relay.qnn.with_math": Elsewhere("early_relay marks relay.quantize"),
    "relay.registration.register": OldForm(positional=2),
    "relay.registration.register_schedule": OldForm(),
    "relay.registration.storing": _INTERNAL,
    "relay.testing.check_grad": OldForm(positional=2),
    "relay.testing.dcgan_net": OldForm(positional=6),
    "relay.testing.dcgan_workload": OldForm(positional=5),
    "relay.testing.resnet": OldForm(positional=7),
    "relay.testing.resnet_by_depth": OldForm(positional=5),
    "relay.testing.with_font": Elsewhere("the argument is added here"),
    "relay.text.fromtext": OldForm(),
    "relay.text.span": OldForm("lineno col_offset", test=_lacks("column", 3)),
    "relay.typed_modules.from_expr": _TYPES,
    "relay.typed_modules.getting": _TYPES,
    "relay.typed_modules.running": _TYPES,
    "relay.typed_modules.setting": _TYPES,
    "relay.typed_modules.updating": _TYPES,
    "tvm.adapters.finding_old_executor": Elsewhere("executors ports the call"),
    "tvm.adapters.without_use_popen": OldForm(positional=5, renames={"use_popen": None}),
    "tvm.autotvm.build_function_third": OldForm(positional=3),
    "tvm.autotvm.ranking": OldForm(test=_may_rank),
    "tvm.autotvm.without_checks": OldForm(test=_checks, renames={"check_correctness": None}),
    "tvm.old_logs.pick_best": OldForm(
        test=lambda file, _: "nnvm" in file.flow.all_named, helper="pick_best"
    ),
    "tvm.targets.options_first": OldForm(test=_has_options_first),
    "tvm.topi.dilate": OldForm(test=_is_text(2)),
    "tvm.topi.schedule_pool": OldForm(test=_lacks("layout", 1)),
    "tvm.topi.take": OldForm(test=_is_text(3)),
    "tvm.topi.transposed": OldForm(test=_lacks("output_padding", 5)),
    "tvm.topi.upsampling": OldForm(test=_either(_lacks("scale_w", 2), _is_text(2))),
    "tvm.topi_generics.registering_templates": OldForm(test=lambda f, c: not _is_text(0)(f, c)),
    "tvm.adapters.replacing_callbacks": OldForm(test=_registers_cuda_compiler),
    "tvm.adapters.taking_graphs": OldForm(positional=_NEVER, renames={"ctx": "device"}),
    "tvm.autotvm.create": OldForm(
        "template_key", 5, _is_old_task, {"func_name": "task_name"}, "create_task"
    ),
    "tvm.autotvm.measure_option": OldForm(
        test=_either(_is_text(0), _lacks("runner", 1)), helper="measure_option"
    ),
    "tvm.autotvm.request_remote": OldForm(
        "tracker_addr", test=lambda f, c: any(v.containers(f.flow[a.value]) for a in c.args)
    ),
    "tvm.autotvm.template": OldForm(test=lambda f, c: not _is_text(0)(f, c), helper="template"),
    "tvm.device_errors.advising": _ERRORS,
    "tvm.device_errors.advising_on_failure": _ERRORS,
    "tvm.devices.cpu_for_vta": Elsewhere("it acts only with vta, which is marked"),
    "runtime.library_export.export_library": Elsewhere("restored_members names its arguments"),
    "runtime.library_export.needing_compiler": _ERRORS,
    "runtime.library_export.saving_whole": _ERRORS,
    "tvm.targets.checking_llvm": _ERRORS,
    "tvm.targets.reading_old_text": Elsewhere("targets ports or marks the strings"),
    "tvm.topi.alter_layout": OldForm(),
    "tvm.topi.conv2d": OldForm(
        positional=8, test=_lacks_dilation, renames={"layout": "data_layout"}
    ),
    "tvm.topi.undilated_by_default": OldForm(test=_lacks_dilation),
    "tvm.topi.without_output_padding": Elsewhere("the argument is added here"),
    "workarounds.quick_calls.selecting": _ERRORS,
    "workarounds.operator_overrides.of_attributes": _INTERNAL,
    "workarounds.operator_overrides.of_generics": _INTERNAL,
    "workarounds.operator_overrides.of_intrinsics": _INTERNAL,
}
# Of functions that are renamed as well.
_KEYWORDS: dict[str, dict[str, str | None]] = {
    "tvm.contrib.debugger.debug_runtime.create": {"ctx": "device"},
    "tvm.target.create": {"target_str": "target"},
}


@functools.cache
def _rows() -> dict[str, Change]:
    rows = (change for change in table.CHANGES if change.adapter or change.keywords)
    found = {}
    for change in rows:
        name = f"{change.module}.{change.attribute}".removesuffix(".__init__")
        found[names.canonical(name)] = change
    return found


@functools.cache
def _row(name: str) -> Change | None:
    """The table's row for a name, which may be written through a package that offers it too."""
    spellings = [
        name,
        name.replace("tvm.relay.", "tvm.relay.op.", 1),
        name.replace("tvm.transform.", "tvm.ir.transform."),
        name.replace(".qnn.", ".qnn.op.", 1),
        name.replace("tvm.relay.Span", "tvm.ir.base.Span"),
    ]
    return next((_rows()[spelling] for spelling in spellings if spelling in _rows()), None)


def rename_keywords(use: Use, call: cst.Call, renames: dict[str, str | None]) -> None:
    for position, arg in reversed(list(enumerate(call.args))):
        if arg.keyword and arg.keyword.value in renames:
            new = renames[arg.keyword.value]
            hint = use.replacement or (f"{new}=" if new else f"no {arg.keyword.value}=")
            use.replace(arg.keyword if new else call, new or syntax.dropping(position), hint)


def fix_arguments(file: File, use: Use, name: str) -> None:
    """Port the arguments of a call of a name, or raise Declined."""
    call = file.call_of(use.node)
    row = _row(name)
    form = ADAPTERS.get(short_name(row.adapter), OldForm()) if row and row.adapter else None
    if row and isinstance(form, OldForm):
        parent = file.parents[use.node]
        is_bare_decorator = isinstance(parent, cst.Decorator) and (
            name != "tvm.register_func"
            or cst.ensure_type(file.parents[parent], cst.FunctionDef).name.value == _CUDA_COMPILER
        )
        if is_bare_decorator or (call and _is_old(file, call, form)):
            if form.helper:
                use.consumed = syntax.chain(use.node)
                return to_helper(use, form.helper)
            use.replacement = row.now
            raise Declined("it is called as in old TVM, and today's takes other arguments")
    if call:
        renames = _KEYWORDS.get(name) or getattr(form, "renames", None) or (row and row.keywords)
        rename_keywords(use, call, renames or {})
        _fix_by_name(use, name, call)


def _is_old(file: File, call: cst.Call, form: OldForm) -> bool:
    if form == OldForm():
        return True
    return bool(
        syntax.keywords(call).keys() & form.keywords.split()
        or 0 < form.positional <= len(syntax.positional(call))
        or (form.test and not syntax.has_unpacking(call) and form.test(file, call))
    )


def _fix_by_name(use: Use, name: str, call: cst.Call) -> None:
    positional = len(syntax.positional(call))
    if name == "tvm.testing.assert_allclose":
        if syntax.has_unpacking(call):
            raise Declined(
                "today's also compares shapes, and NumPy's has another default tolerance"
            )
        if syntax.argument(call, 3, "atol") is None:
            use.replace(call, syntax.adding("atol=1e-7"))
    if name.endswith("conv2d_transpose_nchw_python") and len(call.args) == 4:
        use.replace(call, syntax.adding("output_padding=(0, 0)"), "output_padding=")
    if name.endswith("yolo_detection.draw_detections") and positional == len(call.args) == 5:
        font = cst.Arg(cst.SimpleString('"arial.ttf"'))  # once it was read from the working folder
        use.replace(call, lambda new: new.with_changes(args=[font, *new.args]), "font_path=")
    loss = syntax.argument(call, 3, "loss_type") if name.endswith(".XGBTuner") else None
    if loss and syntax.constant(loss.value) == "rank":
        use.replace(loss.value, '"rank-binary"', '"rank-binary"')
    if name == "tvm.topi.nn.conv2d" and positional == 7:
        last = call.args[6]  # a kernel layout now comes before it
        if not str(syntax.constant(last.value)).isupper():
            use.replace(last, syntax.naming("out_dtype"), "out_dtype=")
    asked = (
        syntax.constant(call.args[0].value) if call.args and name == "tvm.module.enabled" else ""
    )
    if asked in ("opengl", "micro_dev"):
        raise Declined("TVM no longer knows this target, and raises an error")
