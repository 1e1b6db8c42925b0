"""The operators whose names begin with an underscore."""

from nnvm_compat.symbols import functions as _functions

_functions.publish(globals(), _functions.in_internal)
