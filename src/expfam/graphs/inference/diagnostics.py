"""Monte Carlo errors, and the signs that chains have not earned one."""

from __future__ import annotations

from typing import NamedTuple, Self

import numpy as np
from scipy import special

from expfam._types import Bools, Floats, Ints
from expfam.errors import ConvergenceWarning, warn

BATCHES = 10  # in each chain; the first and the last five are its two halves
MIXED = 1.05  # the largest R-hat of chains that agree
MIN_EFFECTIVE = 20  # independent draws behind a mean
MIN_EFFECTIVE_FOR_TIME = 50  # and behind its autocorrelation time
# Standard errors between the start of a series and its end. A second try, with a longer burn-in,
# has less to show a drift with, and more reason to expect one.
MAX_DRIFTS = 3.5, 2.0
# Something that was never seen may still be due a few times in a run of this length. So each error
# allows for this many more, or fewer, of the largest excursion that there is any sign of.
UNSEEN = 2


class _Triple(NamedTuple):
    mean: float
    stderr: float
    r_hat: float


class Estimate(_Triple):
    """The mean of a series from Gibbs chains. It unpacks as ``mean, stderr, r_hat``.

    Attributes
    ----------
    mean : float
        The average over the chains, after the burn-in.
    stderr : float
        Its Monte Carlo error, or NaN where the chains cannot vouch for one.
    r_hat : float
        The split R-hat, which is near 1 where the chains agree.
    autocorrelation_time : float
        The sweeps that are worth one independent draw: 1 + 2 Σ ρ(t).
    effective_sample_size : float
        The sweeps that were averaged, divided by that.
    reason : str or None
        Why `stderr` is NaN.

    Examples
    --------
    >>> hot = ef.Ising.lattice((8, 8), field=0, coupling=0.2)
    >>> found = hot.gibbs(1000, record=True, rng=0).estimate("magnetisation")
    >>> abs(found.mean) < 4 * found.stderr, found.reason
    (True, None)
    """

    autocorrelation_time: float = np.nan
    effective_sample_size: float = np.nan
    reason: str | None = None

    @classmethod
    def of(cls, series: Series, reason: str | None) -> Self:
        """With no error, if there is a reason to give none."""
        found = cls(series.mean, np.nan if reason else series.stderr, series.r_hat)
        found.autocorrelation_time = series.autocorrelation_time
        found.effective_sample_size = series.effective_sample_size
        found.reason = reason
        return found

    def __repr__(self) -> str:
        fields = {
            **self._asdict(),
            "autocorrelation_time": self.autocorrelation_time,
            "effective_sample_size": self.effective_sample_size,
            "reason": self.reason,
        }
        return f"Estimate({', '.join(f'{name}={value!r}' for name, value in fields.items())})"


def warn_of_no_error(reason: str) -> None:
    """Warn that an estimate has no standard error, and say why."""
    warn(
        f"The estimate is not to be trusted, and has no standard error: {reason}.",
        ConvergenceWarning,
    )


def disagreement(what: str, r_hat: float) -> str:
    """The reason to give where R-hat is too large."""
    return (
        f"the chains disagree about {what} (R-hat {r_hat:.3g}), so they are stuck in different "
        "modes, or need more sweeps"
    )


@np.errstate(all="ignore")
def split_r_hat(between: Floats, within: Floats) -> Floats:
    """From the variance of the half-chains' means, and the mean of their variances."""
    r_hat: Floats = np.sqrt(1 + np.where(between == 0, 0, between / within))
    return r_hat


class Series:
    """The mean of the first `n_own` chains of one quantity, over their last `length` sweeps.

    Any other chains only check it: they share in R-hat and in the autocorrelation time. `likely`
    marks the sweeps whose weight is not negligible, where that is known.
    """

    @np.errstate(all="ignore")
    def __init__(
        self, values: Floats, n_own: int, length: int, likely: Bools | None = None
    ) -> None:
        half = length // 2
        discarded, kept = np.split(values, [values.shape[1] - 2 * half], axis=1)
        origin = kept[0, -1]  # so that a constant series has a variance of exactly 0
        halves = (kept - origin).reshape(-1, half)
        self.mean = float(origin + halves[: 2 * n_own].mean())
        self.n_halves, self.half, self.n_draws = len(halves), half, 2 * half * n_own

        covariances = _autocovariances(halves)
        self.between = halves.mean(axis=1).var(ddof=1)
        self.variance = covariances[0] + self.between
        self.r_hat = float(split_r_hat(self.between, covariances[0]))
        self.autocorrelation_time = _autocorrelation_time(
            (covariances + self.between) / self.variance
        )
        self.effective_sample_size = self.n_draws / self.autocorrelation_time

        by_time = self.variance / self.effective_sample_size
        by_halves = self.between / (2 * n_own)
        excursion = max(
            np.abs(kept - self.mean).max() * max(self.autocorrelation_time, 1),
            self._longest_stay(discarded, likely),
        )
        unseen = UNSEEN * excursion / self.n_draws
        self.stderr = float(np.sqrt(np.maximum(by_time, by_halves) + unseen**2))

        own = kept[:n_own] - origin
        shift = own[:, : half // 2].mean() - own[:, half:].mean()
        # A quarter and a half of the draws have 4 and 2 times the variance of all of them.
        self.drift = abs(shift) / np.sqrt(6 * by_time + 16 * unseen**2)

    def _longest_stay(self, discarded: Floats, likely: Bools | None) -> float:
        """The area of the longest stay in a mode that a chain started in, and then left."""
        offsets = np.abs(discarded - self.mean)
        far = offsets > 4 * np.sqrt(self.variance)
        if likely is not None:
            far &= likely[:, : far.shape[1]]
        # Any chain takes a few autocorrelation times to forget its start.
        stayed = far.sum(axis=1) > 10 * max(self.autocorrelation_time, 1)
        return float((offsets * far).sum(axis=1)[stayed].max(initial=0))

    def _scattered(self) -> bool:
        """Whether the half-chains differ by more than their own noise, though R-hat is small."""
        ratio = self.between * self.half / (self.variance * self.autocorrelation_time)
        degrees = self.n_halves - 1
        return bool(ratio > 2 and special.chdtrc(degrees, degrees * ratio) < 1e-4)

    def doubt(self, what: str, max_drift: float) -> str | None:
        """Why `stderr` is not to be trusted, if it is not."""
        if not np.isfinite(self.variance):
            return f"{what} is not finite"
        if self.variance == 0:
            return f"{what} never changed, so nothing shows how often it does"
        if self.r_hat > MIXED or self._scattered():
            return disagreement(what, self.r_hat)
        if self.drift > max_drift:
            return f"{what} is still drifting from its start, so it needs more sweeps"
        in_all = self.n_halves * self.half / self.autocorrelation_time
        if self.effective_sample_size < MIN_EFFECTIVE or in_all < MIN_EFFECTIVE_FOR_TIME:
            return (
                f"{what} has only {self.effective_sample_size:.0f} effective draws, so it needs "
                "more sweeps"
            )
        return None


def _autocovariances(rows: Floats) -> Floats:
    """At each lag, about each row's own mean, and averaged over the rows."""
    from scipy import fft

    length = rows.shape[1]
    padded = fft.next_fast_len(2 * length, real=True)
    spectra = fft.rfft(rows - rows.mean(axis=1, keepdims=True), padded)
    power = (np.abs(spectra) ** 2).mean(axis=0)
    covariances: Floats = fft.irfft(power, padded)[:length] / length
    return covariances


def _autocorrelation_time(correlations: Floats) -> float:
    """Geyer's initial monotone sequence: sums of two lags, for as long as they are positive."""
    pairs = correlations[: len(correlations) // 2 * 2].reshape(-1, 2).sum(axis=1)
    total = np.minimum.accumulate(np.maximum(pairs, 0)).sum()
    # The sum is noisy where a series alternates, and must not claim an error near 0.
    return float(np.maximum(2 * total - 1, 0.25))


class Cells(NamedTuple):
    """The cells of some tables of probabilities, in one array."""

    edges: Ints  # where each table begins
    allowed: Bools  # the cells that may be possible
    barriers: Floats  # for each table, the log weight that it may cost to begin a change

    def certain(self) -> Bools:
        """Which are impossible, or are the one possible cell of their table."""
        choices = np.add.reduceat(self.allowed, self.edges[:-1], dtype=np.int64)
        only_choice: Bools = np.repeat(choices == 1, np.diff(self.edges))
        return ~self.allowed | only_choice


class Frequencies(NamedTuple):
    """How often the chains were in each cell of some tables."""

    mean: Floats
    stderr: Floats
    r_hat: Floats


@np.errstate(all="ignore")
def frequencies(
    shares: Floats, length: int, discarded: Floats, burn_in: int, cells: Cells
) -> Frequencies:
    """From each cell's share of each batch of `length` sweeps, of shape (chains, BATCHES, cells).

    `discarded` counts each chain's visits in the burn-in.
    """
    n_chains = len(shares)
    edges, allowed, barriers = cells
    n_draws, mean = n_chains * BATCHES * length, shares.mean(axis=(0, 1))
    halves = shares.reshape(2 * n_chains, BATCHES // 2, -1).mean(axis=1)
    between = halves.var(axis=0, ddof=1)
    r_hat = split_r_hat(between, (halves * (1 - halves)).mean(axis=0))
    # Batches understate the error of chains that mix slowly, and few halves give a rough one.
    by_batch = shares.var(axis=(0, 1), ddof=1) / (n_chains * BATCHES)
    variance = np.maximum(by_batch, between / (2 * n_chains))

    # A rare state comes in visits, which last as long as its table takes to forget, or as long as
    # a chain that started there stayed.
    times = np.nan_to_num(by_batch * n_draws / (mean * (1 - mean)), posinf=0)
    stays = discarded.max(axis=0) - 3 * mean * burn_in
    # A mode of weight p behind the barrier b is entered about √p exp(-b) times in each sweep. So it
    # can go unseen with a weight of the order of (exp(b) / draws)², which only a rare cell hides.
    hidden = np.minimum(UNSEEN * np.exp(2 * barriers) / n_draws, length / 2)
    hidden = np.repeat(hidden, np.diff(edges))
    hidden[(mean > UNSEEN * hidden / n_draws) | ~allowed] = 0
    visit = np.maximum.reduceat(np.max([times, stays, hidden], axis=0, initial=1), edges[:-1])
    unseen = UNSEEN * np.repeat(visit, np.diff(edges)) / n_draws
    return Frequencies(mean, np.sqrt(variance + unseen**2), r_hat)
