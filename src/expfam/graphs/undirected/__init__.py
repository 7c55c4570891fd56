"""Ising models and Markov networks."""
