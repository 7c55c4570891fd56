"""Chooses the build of the kernels that this processor can run."""

import os
from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING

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


def build_info() -> dict[str, object]:
    """The instruction set that is running (`isa`), and those that could (`available`)."""
    return {"isa": kernels.instruction_set(), "available": list(_AVAILABLE)}
