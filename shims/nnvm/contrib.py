"""The `_contrib_*` operators, without that prefix."""

from nnvm_compat.symbols import functions as _functions

_functions.publish(globals(), _functions.in_contrib)
