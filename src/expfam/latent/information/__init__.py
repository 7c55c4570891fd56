"""The observed information of mixtures and HMMs, in one pass, by Louis's identity.

It is the information that the rows would hold if their states were known, less the variance that
the hidden states give to the score.
"""
