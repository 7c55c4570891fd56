"""The target's likelihood in each row, as a function of the linear predictors."""
