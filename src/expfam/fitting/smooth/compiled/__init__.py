"""The Smooth engine for a family that has a `Form`: its passes and its steps are kernels.

- `runs`: rows sorted by group, as the kernels take them.
- `climbs`: takes every group to its verdict, in the cache where it fits and by passes where not.
- `derivatives`: from the law's axes to the family's own coordinates.
- `solve`: the solution, or the reason why there is none.
- `stand_ins`: the same from sufficient statistics.
"""
