"""Exact inference, Gibbs sweeps and mean field, on one flattened factor graph."""
