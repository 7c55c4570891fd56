"""Formulas that a family of numbers shares with a family of vectors."""
