"""Families whose rows are vectors."""
