"""Omni-Flex GraphFormer models, from training to a device. docs/api.md describes these names."""

import importlib
from typing import TYPE_CHECKING

from omniflex_edge.support.errors import (
    CheckFailedError,
    InputError,
    OmniflexError,
    PoorModelError,
    UnavailableError,
)

if TYPE_CHECKING:
    from omniflex_edge.api.budget import BudgetExceededError, budget, targets
    from omniflex_edge.api.doctor import doctor
    from omniflex_edge.api.evaluate import EvaluationFailedError, evaluate
    from omniflex_edge.api.export import export
    from omniflex_edge.api.fit import NothingFitsError, fit
    from omniflex_edge.api.predict import predict
    from omniflex_edge.api.profile import ProfileFailedError, profile
    from omniflex_edge.api.schema import schema
    from omniflex_edge.api.study import StudyFailedError, saliency, study
    from omniflex_edge.api.train import train
    from omniflex_edge.store.bundle import Bundle
    from omniflex_edge.store.runs import Run

__version__ = "0.3.0"
__all__ = [
    "BudgetExceededError",
    "Bundle",
    "CheckFailedError",
    "EvaluationFailedError",
    "InputError",
    "NothingFitsError",
    "OmniflexError",
    "PoorModelError",
    "ProfileFailedError",
    "Run",
    "StudyFailedError",
    "UnavailableError",
    "budget",
    "doctor",
    "evaluate",
    "export",
    "fit",
    "predict",
    "profile",
    "saliency",
    "schema",
    "study",
    "targets",
    "train",
]

# Each name is imported on first use, so that `--help` and `budget` start quickly.
_MODULES = {
    "BudgetExceededError": "api.budget",
    "Bundle": "store.bundle",
    "EvaluationFailedError": "api.evaluate",
    "NothingFitsError": "api.fit",
    "ProfileFailedError": "api.profile",
    "Run": "store.runs",
    "StudyFailedError": "api.study",
    "saliency": "api.study",
    "targets": "api.budget",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        module = _MODULES.get(name, f"api.{name}")
        return getattr(importlib.import_module(f"{__name__}.{module}"), name)


def __dir__() -> list[str]:
    return __all__
