"""The three engines: Sufficient, Smooth and Latent."""
