"""`by=` for mixtures and HMMs."""
