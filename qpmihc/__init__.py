"""Find, classify and measure cells in immunohistochemistry slides, for pathologists who work in QuPath."""

from importlib import import_module
from typing import Any

# Each public name loads on first use, so that importing the package costs nothing.
_HOMES = {
    "InputError": "core.errors",
    "Result": "results.result",
    "detect": "inference.engine",
    "evaluate": "evaluation.evaluate",
    "load_model": "models.folder",
    "load_registration": "alignment.result",
    "measure": "study.api",
    "nearest_distances": "spatial.nearest",
    "open_project": "qupath.project",
    "open_slide": "slides.open",
    "read_objects": "inputs.formats",
    "register": "alignment.register",
    "run": "study.api",
    "train": "study.training",
    "write_objects": "inputs.formats",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'qpmihc' has no attribute {name!r}")
    return getattr(import_module(f"qpmihc.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
