"""The search for a regression's maximum, for every group at once.

A *point* has a row of coefficients for each group, in the kernels' order and the problem's basis.
"""
