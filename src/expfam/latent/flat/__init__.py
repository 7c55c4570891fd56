"""Gaussian, Poisson, Bernoulli and Categorical components, and their rows, as kernels take them."""
