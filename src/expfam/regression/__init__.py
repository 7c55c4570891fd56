"""Families whose parameters depend on other columns."""
