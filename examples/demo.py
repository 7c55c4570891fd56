"""Fit a Gamma to real data, and to a hundred million values."""

import time

import numpy as np

import expfam as ef

# Hours between failures of one aircraft's air conditioning. F. Proschan, Technometrics 5 (1963).
HOURS = [3, 5, 7, 18, 43, 85, 91, 98, 100, 130, 230, 487]

print(ef.Gamma().fit(HOURS), end="\n\n")
print(ef.compare([ef.Gamma(), ef.Exponential(), ef.LogNormal()], HOURS), end="\n\n")

print("Drawing 1e8 values from Gamma(shape=2.5, scale=1.5) ...")
x = np.random.default_rng(0).gamma(2.5, 1.5, 100_000_000)
ef.Gamma().fit(x[:10_000_000])  # the first large fit starts the threads
start = time.perf_counter()
fit = ef.Gamma().fit(x)
seconds = time.perf_counter() - start
print(fit)
print(f"Fitted in {seconds * 1e3:.0f} ms by the {ef.build_info()['isa']} build.")
