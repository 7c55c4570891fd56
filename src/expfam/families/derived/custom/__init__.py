"""An exponential family from its statistic, normalised by quadrature."""
