"""Solvers, which see only arrays and callables."""
