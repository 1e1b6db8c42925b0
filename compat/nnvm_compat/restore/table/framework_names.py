"""What NumPy, TensorFlow and Keras have moved or dropped."""

from nnvm_compat.restore.table.change import Change

CHANGES = (
    # NumPy
    *(
        Change("numpy", name, f"builtins.{name}", changes_behaviour=True)
        for name in ("int", "float", "bool", "object", "str", "complex")
    ),
    *(
        Change("numpy", old, f"numpy.{new}", changes_behaviour=True)
        for old, new in {
            "float_": "float64",
            "product": "prod",
            "alltrue": "all",
            "Inf": "inf",
            "NaN": "nan",
            "infty": "inf",
        }.items()
    ),
    Change("numpy", "math", "math", changes_behaviour=True),
)
