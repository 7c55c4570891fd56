"""An exponential family from its statistic, normalised by quadrature.

- The model is `custom`, which joins `distribution`, `natural` and `fitting`.
- The user's functions and support are a `form`. `panels` cuts the support up, `quadrature` lays a
  grid on the panels, and `weighing` sums over its nodes.
- `normalising` refines a grid for one η, with `probing` to find what lies between the nodes.
  `cumulative` and `log_tails` give that member's tails and quantiles.
- `matching` finds the η that has a given mean statistic, with `following` for hard cases. It works
  in the bases of `bases`, and `landmarks` keeps what the data show of T.
"""
