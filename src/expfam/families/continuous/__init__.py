"""Families of single real numbers."""
