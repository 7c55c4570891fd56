"""The Smooth engine: Newton's method on passes that give a log-likelihood and its derivatives.

- `newton`: the one safeguarded loop, for all groups at once. It sees only a `Surface`.
- `coordinates`, `stencil`, `gauge`, `differenced`: a surface for any likelihood with values.
- `maximum`, `level`, `compass`: the search, and its ends at a limit, a kink or an asymptote.
- `survey`, `passes`, `row_likelihood`: the first pass, and a family's likelihood over rows.
- `guesses`, `problem`, `driver`: its starts, its search, and its Fit.
- `compiled`: the same for a family whose derivatives and steps are kernels.
- `on_summary`: the same search on sufficient statistics.
- `local`, `as_component`: one step at a time, and a point to start from, for a part of EM.
"""
