"""Families whose mean depends on other columns."""
