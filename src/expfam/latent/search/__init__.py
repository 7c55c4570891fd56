"""The search for the best optimum: starts, moves, and how their ends are ranked."""
