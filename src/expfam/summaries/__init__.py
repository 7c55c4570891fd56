"""Statistics of blocks that merge exactly, each with a leading axis over groups."""
