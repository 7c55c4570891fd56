"""Fits set against each other: rankings and likelihood-ratio tests."""
