"""Families of counts and of labels."""
