"""The M-step of the components: their own fits, with tied covariances and floors on the spread."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from expfam._types import Values
from expfam.core.composite import prefixed
from expfam.core.domains import correlation_of
from expfam.core.options import Options
from expfam.core.protocols import solve
from expfam.errors import DataError, NoMLEError
from expfam.families.continuous.normal import Normal
from expfam.families.derived.independent import Independent
from expfam.families.vector.multivariate_normal import MultivariateNormal
from expfam.latent.emissions import stacked
from expfam.solvers.em import Held

FLOOR = 1e-9  # of a deviation against the data's, and of a correlation matrix's eigenvalues


def floors(centres: np.ndarray, deviations: np.ndarray) -> np.ndarray:
    """The least standard deviation in each column. A constant column has only its size to go by."""
    sizes = np.where(centres != 0, np.abs(centres), 1)
    return np.where(
        deviations > 0, np.maximum(FLOOR * deviations, 1e-14 * np.abs(centres)), FLOOR * sizes
    )


def _pooled(squares: np.ndarray, counts: np.ndarray) -> np.ndarray:
    mean = np.tensordot(counts[counts > 0], squares[counts > 0], 1) / counts.sum()
    return np.broadcast_to(mean, squares.shape)


def _floored_cov(
    cov: np.ndarray, least: np.ndarray, spherical: bool
) -> tuple[np.ndarray, np.ndarray]:
    least = np.full(len(least), least.max()) if spherical else least
    low = np.diagonal(cov, axis1=1, axis2=2) <= least**2
    cov = np.where(low[:, :, None] | low[:, None], np.diag(least**2), cov)
    sizes, axes = np.linalg.eigh(np.nan_to_num(correlation_of(cov)))
    if (flat := sizes[:, 0] < FLOOR).any():
        sd = np.sqrt(np.diagonal(cov, axis1=1, axis2=2))
        root = sd[:, :, None] * axes * np.sqrt(np.maximum(sizes, FLOOR))[:, None]
        cov = np.where(flat[:, None, None], root @ root.swapaxes(1, 2), cov)
    return cov, np.column_stack([low, flat])


def constrained(
    blank: Any, values: Values, summary: Any, covariance: str, least: np.ndarray
) -> tuple[Values, dict[str, np.ndarray]]:
    """The estimates of a stack within the model's constraints, and where each floor binds."""
    counts = summary.n
    held: dict[str, np.ndarray] = {}
    if isinstance(blank, Independent):
        for (key, part, own), floor in zip(
            zip(blank.named_parts, blank.named_parts.values(), summary.parts, strict=True),
            least,
            strict=True,
        ):
            mine = {name: values[f"{key}.{name}"] for name in part.free_parameters()}
            mine, bound = constrained(part, mine, own, covariance, floor[None])
            values, held = values | prefixed(key, mine), held | prefixed(key, bound)
    elif isinstance(blank, MultivariateNormal) and "cov" in values:
        cov, identity = values["cov"], np.eye(len(least))
        if covariance == "tied":
            cov = _pooled(cov, counts)
        elif covariance == "diag":
            cov = cov * identity
        elif covariance == "spherical":
            cov = np.einsum("kii->k", cov)[:, None, None] * identity / len(least)
        cov, binding = _floored_cov(cov, least, covariance == "spherical")
        values = values | {"cov": cov}
        names = [*(f"variance of {c!r}" for c in blank.column_names or range(len(least))), "cov"]
        held = dict(zip(names, binding.T, strict=True))
    elif isinstance(blank, Normal) and "sd" in values:
        sd = np.sqrt(_pooled(values["sd"] ** 2, counts)) if covariance == "tied" else values["sd"]
        values, held = values | {"sd": np.maximum(sd, least[0])}, {"sd": sd <= least[0]}
    return values, held


def _collapsed(model: Any, least: np.ndarray) -> Any:
    """Where a density of any other family has shrunk past the floor."""
    if isinstance(model, Independent):
        each = zip(model.named_parts.values(), least, strict=True)
        return np.any(
            np.broadcast_arrays(*(_collapsed(part, floor[None]) for part, floor in each)), axis=0
        )
    if (
        isinstance(model, Normal | MultivariateNormal)
        or model.row_spec.measure == "mass"
        or model.stack_key() is None
    ):
        return False
    variances = np.asarray(model._var())
    return (variances < least**2).all(axis=-1) if model.row_spec.ndim else variances < least[0] ** 2


def obeys(spreads: np.ndarray, covariance: str) -> bool:
    """Whether the components' spreads, along the first axis, have the form that is asked for."""
    if covariance == "tied":
        return bool((spreads == spreads[0]).all())
    if covariance == "full" or spreads.ndim < 4:
        return True
    scales = spreads if covariance == "diag" else spreads[..., :1, :1]
    return bool((spreads == scales * np.eye(spreads.shape[-1])).all())


def _estimates(blanks: Sequence[Any], current: Sequence[Any] | None, summary: Any) -> Values:
    """Every parameter of a stack, whose members may each fix different ones."""
    free = blanks[0].free_parameters()
    if any(blank.free_parameters() != free for blank in blanks):
        each = [
            _estimates([blank], current and [current[j]], summary.take(np.array([j])))
            for j, blank in enumerate(blanks)
        ]
        return {name: np.concatenate([own[name] for own in each]) for name in each[0]}
    blank, options = stacked(blanks), Options(free, start=current and stacked(current))
    return blank.parameter_values() | solve(blank, summary, options).values


def update_set(
    blanks: Sequence[Any], current: Sequence[Any] | None, summary: Any, covariance: str,
    least: np.ndarray,
) -> tuple[list[Any], list[list[Held]]]:  # fmt: skip
    """The next components of one set, and what was held back in each.

    A component with no estimate keeps its parameters; with no `current` ones, it is None.
    """
    blank, notes = stacked(blanks), [[] for _ in blanks]  # type: ignore[var-annotated]
    if not blank.free_parameters():
        return list(blanks), notes
    unbounded = "density" in blank.row_spec.measure  # a mass is at most 1
    summary.tally[2] = 0  # rows outside one component's support are left to the others
    try:
        summary = blank.adopt(summary)[1]
        found = _estimates(blanks, current, summary)
        values, held = constrained(
            blank,
            {name: found[name] for name in blank.free_parameters()},
            summary,
            covariance,
            least,
        )
    except (NoMLEError, DataError):
        return list(current or [None] * len(blanks)), [
            [Held("has no estimate", unbounded)] for _ in blanks
        ]
    usable = summary.n > 0
    for name, value in values.items():
        usable = usable & blank.domains[name].contains(value)
    usable = usable & ~np.asarray(_collapsed(blank.with_values(values), least))
    parts = []
    for j, own in enumerate(blanks):
        if not (free := own.free_parameters()):
            parts.append(own)
        elif usable[j]:
            parts.append(own.with_values({name: values[name][j] for name in free}))
            floored = [name for name, bound in held.items() if bound[j]]
            notes[j] += [Held(f"has its {name} at the floor", True) for name in floored]
        else:
            parts.append(current and current[j])
            stuck = Held(
                "has collapsed, and is held" if unbounded else "has no estimate", unbounded
            )
            notes[j].append(stuck if summary.n[j] > 0 else Held("has no rows"))
    return parts, notes
