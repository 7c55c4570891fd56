"""Old Faithful's eruptions as a mixture, with the number of components chosen by BIC.

Usage: python geyser.py faithful.csv, which is R's `faithful` data set.
"""

import sys

import expfam as ef

eruptions = ef.scan(sys.argv[1], ["eruptions", "waiting"])
candidates = [ef.Mixture(ef.MultivariateNormal(), k) for k in (1, 2, 3)]
ranking = ef.compare(candidates, eruptions, rng=0)
print(ranking, ranking.best.with_stderr(eruptions), sep="\n\n")
