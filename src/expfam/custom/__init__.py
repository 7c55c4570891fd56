"""Families that users define: by a statistic, or by a curve through another family."""
