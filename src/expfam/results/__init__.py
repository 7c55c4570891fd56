"""What a fit can tell: its figures, intervals and reports."""
