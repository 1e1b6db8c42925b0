"""Prints docs/operators.md from the operator classes."""

from nnvm_compat.ops import OPERATORS
from nnvm_compat.symbols.functions import describe_attributes

HEAD = """# Operators

Generated from the operator classes by `python docs/make_operators.py > docs/operators.md`.

Each is a function of `nnvm.symbol`, except that `_contrib_x` is `nnvm.contrib.x`. All take `name=`
and `attr=` too. An operator with attributes refuses unknown ones, unless they are spelt
`__like_this__`; one without accepts any. `nms` comes from TVM 0.4 and 0.5, and `_backward` is made
by [Gradient](passes.md#gradients). The rest are NNVM 0.6.1's 121.

| Operator | Attributes | Meaning |
|---|---|---|"""

print(HEAD)
for name, operator in sorted(OPERATORS.items(), key=lambda item: (item[0].strip("_"), item[0])):
    if name == operator.name:
        names = ", ".join(f"`{spelling}`" for spelling in (name, *operator.aliases))
        attributes = ", ".join(f"`{text}`" for text in describe_attributes(operator))
        print(f"| {names} | {attributes} | {' '.join(operator.__doc__.split())} |")
