"""Models with a hidden state behind each row: mixtures and hidden Markov models."""
