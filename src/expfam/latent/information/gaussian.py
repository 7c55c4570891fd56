"""Closed forms for Gaussian rows, any of whose cells may be missing."""

from __future__ import annotations

from collections.abc import Container

import numpy as np

from expfam._types import Bools, Floats, Ints
from expfam.core.array_domains import correlation_of
from expfam.data.columns import Data
from expfam.families.vector.incomplete import NormalWithGaps
from expfam.families.vector.normal_algebra import inverse, pair_covariance, whitening
from expfam.latent.information.terms import Sums, Term, in_turn


def _standardised(data: Data, mean: Floats, sd: Floats, weights: Floats) -> tuple[Floats, Bools]:
    """Each column as a row of deviations from the mean, which are 0 at a gap; and the gaps."""
    z = np.subtract(data.numbers().reshape(len(weights), -1).T, mean[:, None], order="C")
    z /= sd[:, None]
    if not weights.all():
        z[:, weights == 0] = 0
    gaps = np.isnan(z)
    z[gaps] = 0
    return z, gaps


class Uncorrelated(Term):
    """One or more independent columns. The coordinates are mean / sd, and then log sd.

    `spread` is a standard deviation or a diagonal covariance. With `is_spherical`, all the columns
    share the last coordinate.
    """

    def __init__(
        self, values: dict[str, Floats], spread: str, free: Container[str], is_spherical: bool
    ) -> None:
        self._mean = np.atleast_1d(values["mean"])
        d = len(self._mean)
        if np.ndim(values[spread]):
            self._sd = np.sqrt(np.diag(values[spread]))
            of_spread = np.zeros((d, d * d))
            of_spread[np.arange(d), np.arange(d) * (d + 1)] = 2 * self._sd**2
        else:
            self._sd = np.atleast_1d(values[spread])
            of_spread = self._sd[:, None]
        # How the coordinates move each column's mean, and its spread.
        self._means = np.eye(d)[: d * ("mean" in free)]
        self._spreads = (np.ones((1, d)) if is_spherical else np.eye(d))[: d * (spread in free)]
        slopes = {"mean": self._means * self._sd, spread: self._spreads @ of_spread}
        super().__init__(in_turn({name: each for name, each in slopes.items() if name in free}))

    def differentiate(self, data: Data, weights: Floats, wanted: Ints) -> tuple[Sums, Floats]:
        z, gaps = _standardised(data, self._mean, self._sd, weights)
        present, squares = ~gaps, z * z
        n, first, second = present @ weights, z @ weights, squares @ weights
        means, spreads, m = self._means, self._spreads, len(self._means)
        information = np.empty((self.size, self.size))
        information[:m, :m] = means * n @ means.T
        information[m:, :m] = spreads * (2 * first) @ means.T
        information[:m, m:] = information[m:, :m].T
        information[m:, m:] = spreads * (2 * second) @ spreads.T
        gradient = np.concatenate([first[:m], spreads @ (second - n)])
        of_spreads = spreads @ (squares - present).take(wanted, axis=1)
        return Sums(gradient, information), np.concatenate([z[:m].take(wanted, axis=1), of_spreads])


class Correlated(Term):
    """A vector z whose covariance is the identity, or on a graph is the correlations.

    The coordinates are its mean, and then what is taken from each entry of its precision that may
    be other than 0.
    """

    def __init__(self, family: NormalWithGaps, free: Container[str]) -> None:
        values = family.parameter_values()
        self._mean, self._sd = values["mean"], np.sqrt(np.diag(values["cov"]))
        d, correlation = len(self._mean), correlation_of(values["cov"])
        self._inverse_correlation, allowed = inverse(correlation), family.allowed_precision(d)
        if allowed.all():
            self._whitener = whitening(correlation).matrix
            self._cov = self._precision = np.eye(d)
        else:
            self._whitener = np.eye(d)
            self._cov, self._precision = correlation, self._inverse_correlation
        self._n_means = d * ("mean" in free)
        self._pairs = i, j = np.nonzero(np.tril(allowed) & ("cov" in free))
        root = np.linalg.inv(self._whitener).T * self._sd
        along = self._cov @ root
        products = along[i, :, None] * along[j, None, :]
        slopes = {"mean": root, "cov": (products + products.swapaxes(1, 2)).reshape(-1, d * d)}
        super().__init__(in_turn({name: each for name, each in slopes.items() if name in free}))

    def differentiate(self, data: Data, weights: Floats, wanted: Ints) -> tuple[Sums, Floats]:
        x, gaps = _standardised(data, self._mean, self._sd, weights)
        gapped = np.flatnonzero(gaps.any(axis=0))
        spreads = self._fill(x, gaps, gapped)
        z, (i, j), m = self._whitener @ x, self._pairs, self._n_means
        n, first = weights.sum(), z @ weights
        second = (z * weights) @ z.T + np.tensordot(weights[gapped], spreads, 1)
        gradient = np.concatenate([self._precision[:m] @ first, (second - n * self._cov)[i, j]])
        identity = np.eye(len(z))
        cross = identity[:, i] * first[j] + identity[:, j] * first[i]
        of_pairs = n * pair_covariance(self._cov, i, j)
        sums = Sums(gradient, self._assembled(n * self._precision, cross, of_pairs))
        chosen = z.take(wanted, axis=1)
        scores = np.empty((self.size, len(wanted)))
        scores[:m] = self._precision[:m] @ chosen
        np.multiply(chosen[i], chosen[j], out=scores[m:])
        scores[m:] -= self._cov[i, j, None]
        if len(gapped):
            sums.missing = self._lost(z[:, gapped].T, spreads, weights[gapped])
            _, columns, own = np.intersect1d(wanted, gapped, True, return_indices=True)
            scores[m:, columns] += spreads[own][:, i, j].T
        return sums, scores

    def _assembled(self, of_means: Floats, cross: Floats, of_pairs: Floats) -> Floats:
        m = self._n_means
        whole = np.empty((self.size, self.size))
        whole[:m, :m], whole[m:, m:] = of_means[:m, :m], of_pairs
        whole[:m, m:], whole[m:, :m] = cross[:m], cross[:m].T
        return whole

    def _fill(self, x: Floats, gaps: Bools, gapped: Ints) -> Floats:
        """Put conditional means in the gaps, and give the covariance of z in each such row."""
        if not len(gapped):
            return np.zeros((0, len(x), len(x)))
        absent, precision = gaps[:, gapped].T, self._inverse_correlation
        both = absent[:, :, None] & absent[:, None]
        spreads = np.linalg.inv(np.where(both, precision, np.eye(len(x)))) * both
        x[:, gapped] -= np.einsum("rij,jr->ir", spreads, precision @ x[:, gapped])
        whitened: Floats = self._whitener @ spreads @ self._whitener.T
        return whitened

    def _lost(self, z: Floats, spreads: Floats, weights: Floats) -> Floats:
        """The variance that the gaps give to the scores, by Isserlis's theorem."""
        (i, j), precision = self._pairs, self._precision
        weighted = spreads * weights[:, None, None]
        third = np.tensordot(weighted, z, (0, 0))
        of_pairs = np.zeros((0, 0))
        if len(i):
            fourth = np.tensordot(weighted, spreads / 2 + z[:, :, None] * z[:, None], (0, 0))
            fourth = fourth + fourth.transpose(2, 3, 0, 1)
            of_pairs = fourth[i[:, None], i, j[:, None], j] + fourth[i[:, None], j, j[:, None], i]
        cross = precision @ (third[:, i, j] + third[:, j, i])
        return self._assembled(precision @ weighted.sum(axis=0) @ precision, cross, of_pairs)
