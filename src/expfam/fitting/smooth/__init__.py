"""The Smooth engine: Newton's method on passes that give a log-likelihood and its derivatives.

- `newton`: the one safeguarded loop, for all groups at once. It sees only a `Surface`.
- `coordinates`, `stencil`, `gauge`, `differenced`: a surface for any likelihood with values.
- `maximum`, `level`, `compass`: the search, and its ends at a limit, a kink or an asymptote.
- `passes`, `row_likelihood`: a family's likelihood over rows.
- `guesses`, `problem`, `driver`: its starts, its search, and its Fit.
- `on_summary`: the same search on sufficient statistics.
- `local`, `rough`: one step at a time, and a point to start from, for a part of EM.
"""
