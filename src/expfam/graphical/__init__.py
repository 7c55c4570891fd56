"""Models on graphs: Markov networks, Ising models and Bayesian networks."""
