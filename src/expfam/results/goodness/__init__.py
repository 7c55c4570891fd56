"""Tests of fit. Each p-value comes from samples of the fitted model, which are fitted in turn.

- `scheme`: what a test needs to know of how the rows were observed.
- `distances`: Kolmogorov-Smirnov, Anderson-Darling and Cramér-von Mises.
- `censoring`: censors simulated rows on the right as the data were.
- `cells`: Pearson's chi-squared, for counts and for bins.
- `tests`: chooses the scheme, and runs it.
"""
