"""Symbol, Variable, Group, and a function for each operator."""

from nnvm import _symbol_internal as _internal
from nnvm import contrib
from nnvm_compat.symbols import functions as _functions
from nnvm_compat.symbols.scopes import AttrScope
from nnvm_compat.symbols.symbol import Group, Symbol, Variable

_functions.publish(globals(), _functions.in_symbol)
