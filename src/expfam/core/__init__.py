"""What every model is: its parameters and their domains, its rows, and the protocols of fitting."""
