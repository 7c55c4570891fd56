"""Who votes with whom on the US Supreme Court, by an exact Ising fit.

Usage: python justices.py SCOTUS_n9_N895_Data.dat, from Lee, Broedersz and Bialek (2015).
"""

import sys

import numpy as np

import expfam as ef

votes = np.array([list(line) for line in np.loadtxt(sys.argv[1], str)], int)
fit = ef.Ising(9, spins=(0, 1)).fit(votes)
model = fit.model.with_spins((-1, 1))
print("Couplings:", model.coupling_matrix().round(2), sep="\n")
print("Each vote, given that the first is +1:", model.infer({0: 1}).to_array()[:, 1].round(2))
