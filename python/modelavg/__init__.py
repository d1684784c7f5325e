"""Frequentist model averaging on a Rust core."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from modelavg import candidates as candidates
    from modelavg._core import __version__ as __version__
    from modelavg.api import fit as fit
    from modelavg.api import fit_arrays as fit_arrays
    from modelavg.api import load as load
    from modelavg.comparison import compare as compare
    from modelavg.errors import EstimationError as EstimationError
    from modelavg.errors import InputError as InputError
    from modelavg.errors import LimitError as LimitError
    from modelavg.errors import ModelAvgError as ModelAvgError
    from modelavg.imputed import fit_imputed as fit_imputed
    from modelavg.result import AveragedFit as AveragedFit

# Names load on first use, so that importing the package, or asking for --help, costs nothing.
_HOMES = {
    "AveragedFit": "result",
    "EstimationError": "errors",
    "InputError": "errors",
    "LimitError": "errors",
    "ModelAvgError": "errors",
    "__version__": "_core",
    "candidates": None,
    "compare": "comparison",
    "load": "api",
    "fit_imputed": "imputed",
    "fit": "api",
    "fit_arrays": "api",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'modelavg' has no attribute {name!r}")
    module = import_module(f"modelavg.{_HOMES[name] or name}")
    globals()[name] = getattr(module, name) if _HOMES[name] else module
    return globals()[name]


def __dir__() -> list[str]:
    return sorted({*globals(), *_HOMES})
