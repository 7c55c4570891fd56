"""Fitting undirected models: exactly, by pseudolikelihood, by Gibbs, or by mean field."""
