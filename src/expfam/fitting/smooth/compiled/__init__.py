"""The Smooth engine for a family that has a `Form`: its passes and its steps are kernels.

A `Form` names a compiled *law*, and maps the family's parameters to the law's three *axes*: a
location, a log scale and a shape. An *ascent* is one group's search, and its *verdict* says whether
it is still climbing, is at a peak, or has none.

- `runs`: rows sorted by group, as the kernels take them.
- `climbs`: takes every group to its verdict, in the cache where it fits and by passes where not.
- `derivatives`: from the law's axes to the family's own coordinates.
- `solve`: the solution, or the reason why there is none.
- `stand_ins`: the same from sufficient statistics.
"""
