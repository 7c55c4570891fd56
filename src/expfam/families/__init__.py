"""Families of independent rows: their base classes, and one file for each."""
