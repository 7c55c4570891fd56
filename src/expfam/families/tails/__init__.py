"""Tails, quantiles and moments of a distribution that is known only by its log density.

`landmarks` finds the peaks and the edges of the density, `integration` cuts it into pieces that it
can integrate, `table` looks up tails and quantiles in those, and `numerical` puts it all together.
Each step works on many members of a batch at once, in flat arrays with an `owner` for each entry.
"""
