"""Chooses the build of the kernels that this processor can run."""

import os
from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, TypedDict

from expfam import _kernels as kernels

__all__ = ["build_info", "kernels"]

_AVAILABLE = ["baseline"]
if kernels.runs_avx2() and find_spec("expfam._kernels_avx2"):
    _AVAILABLE.append("avx2")

_CHOSEN = os.environ.get("EXPFAM_ISA", "").lower() or _AVAILABLE[-1]
if _CHOSEN not in _AVAILABLE:
    raise ImportError(f"EXPFAM_ISA is {_CHOSEN!r}, but this machine can run only {_AVAILABLE}")
if _CHOSEN == "avx2" and not TYPE_CHECKING:
    kernels = import_module("expfam._kernels_avx2")


class BuildInfo(TypedDict):
    """What `build_info` returns."""

    isa: str
    available: list[str]


def build_info() -> BuildInfo:
    """The instruction set that the compiled kernels use, and those that they could use.

    The fastest is chosen on import, unless the environment variable ``EXPFAM_ISA`` names another.

    Returns
    -------
    dict
        ``"isa"`` is the one that is running, ``"baseline"`` or ``"avx2"``. ``"available"`` lists
        those that this machine can run.

    Examples
    --------
    >>> info = ef.build_info()
    >>> info["isa"] in info["available"]
    True
    """
    return {"isa": kernels.instruction_set(), "available": list(_AVAILABLE)}
