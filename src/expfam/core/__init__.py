"""Models, statistics and fits."""
