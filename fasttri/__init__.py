"""Gravitational-wave population inference on Delaunay triangulations."""

from importlib import import_module
from typing import Any

# Attributes are imported lazily, so that `import fasttri` and `fasttri --help` are fast.
_MODULE_BY_NAME = {
    "Catalog": "data.tables",
    "Config": "config",
    "Event": "data.tables",
    "Factor": "model.factors",
    "FasttriError": "errors",
    "Injections": "data.tables",
    "Likelihood": "likelihood.likelihood",
    "Result": "results.result",
    "Triangulation": "surface.triangulation",
    "Truth": "mock.truth",
    "compare": "reporting.compare",
    "eryn_sampler": "sampling.ensemble",
    "export": "results.export",
    "rehearse": "analysis.null_simulation",
    "report": "reporting.report",
    "run": "analysis.run",
    "sample": "analysis.run",
    "simulate": "mock.survey",
}
__all__ = list(_MODULE_BY_NAME)


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version("fasttri")
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module 'fasttri' has no attribute {name!r}")
    return getattr(import_module(f"fasttri.{_MODULE_BY_NAME[name]}"), name)


def __dir__() -> list[str]:
    return __all__
