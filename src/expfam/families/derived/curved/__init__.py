"""A family's members along a smooth map from a few parameters."""
