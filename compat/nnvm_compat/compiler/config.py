"""The optimisation level, set by a `with` block."""

from __future__ import annotations

from typing import Any, ClassVar

OPT_PASS_LEVEL = {
    "SimplifyInference": 0,
    "OpFusion": 1,
    "PrecomputePrune": 2,
    "FoldScaleAxis": 3,
    "AlterOpLayout": 3,
}


class BuildConfig:
    """`opt_level` switches on each pass up to that level, and `add_pass` names others."""

    current: ClassVar[BuildConfig]
    defaults: ClassVar[dict[str, Any]] = {"opt_level": 2, "add_pass": None}

    def __init__(self, **kwargs: Any) -> None:
        for key in kwargs.keys() - self.defaults.keys():
            raise ValueError(f"unknown option {key!r}; expected {' or '.join(self.defaults)}")
        self._attr = kwargs
        self._enclosing: list[tuple[BuildConfig, dict[str, Any]]] = []

    def __getattr__(self, name: str) -> Any:
        if name not in self.defaults:
            raise AttributeError(f"BuildConfig has no option {name!r}")
        return self._attr.get(name, self.defaults[name])

    def __enter__(self) -> BuildConfig:
        self._enclosing.append((BuildConfig.current, self._attr))
        self._attr = BuildConfig.current._attr | self._attr
        BuildConfig.current = self
        return self

    def __exit__(self, ptype: object, value: object, trace: object) -> None:
        BuildConfig.current, self._attr = self._enclosing.pop()

    def pass_enabled(self, pass_name: str) -> bool:
        return pass_name in (self.add_pass or ()) or self.opt_level >= OPT_PASS_LEVEL[pass_name]


BuildConfig.current = BuildConfig()


def build_config(**kwargs: Any) -> BuildConfig:
    """`with build_config(opt_level=3):` sets the options of the builds inside it."""
    return BuildConfig(**kwargs)
