"""Families that are built from others, or from a statistic."""
