"""Bayesian networks. `bayes` is the public class, and `base` what its fits and queries work on."""
