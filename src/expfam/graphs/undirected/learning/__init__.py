"""The ways to fit an undirected model.

`setup` turns the user's options into a `Problem`, which the model supplies, and a `Method`.
`driver` runs the method. Throughout, θ is the vector of those entries of η that are free.
"""
