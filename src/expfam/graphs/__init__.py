"""Models on graphs, and what they share: names, states, counts and queries."""
