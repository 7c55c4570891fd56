"""What all networks of discrete variables share: names, states, counts and queries."""
