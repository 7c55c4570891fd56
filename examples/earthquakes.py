"""Quiet and active years in the world's major earthquakes, by a Poisson HMM.

Usage: python earthquakes.py earthquakes.txt, Zucchini and MacDonald's counts for 1900 to 2006.
"""

import sys

import numpy as np

import expfam as ef

counts = np.loadtxt(sys.argv[1])
fit = ef.HMM(ef.Poisson(), 3).fit(counts, rng=0)
active = 1900 + np.flatnonzero(fit.model.decode(counts) == 2)
print(f"{fit}\n\nThe most active years: {active}")
