"""Mauna Loa's CO₂ as a trend and a yearly cycle: w1·t + w2·cos(2πt + w3) + w4.

Usage: python co2.py co2-mm-mlo.csv, NOAA's monthly record as kept in datasets/co2-ppm.
"""

import sys

import numpy as np

import expfam as ef

t, ppm = np.loadtxt(sys.argv[1], delimiter=",", skiprows=1, usecols=(1, 2)).T
# The cycle is linear in a cosine and a sine, whose coefficients give its amplitude and phase.
data = {"t": t - 2000, "cos": np.cos(2 * np.pi * t), "sin": np.sin(2 * np.pi * t), "ppm": ppm}
on = ["t", "cos", "sin"]

linear = ef.Regression(ef.Normal(), "ppm", on).fit(data)
slope, cos, sin = linear.params["coef"]
print(linear)
print(
    f"w1 = {slope:.4f}, w2 = {np.hypot(cos, sin):.4f}, w3 = {np.arctan2(-sin, cos):.4f}, "
    f"w4 = {linear.params['intercept'] - 2000 * slope:.2f}\n"
)

# A log link keeps the mean positive, however far back the trend is run.
positive = ef.Regression(ef.Gamma(), "ppm", on, link="log").fit(data)
print(positive)
print(f"\nAIC: {linear.aic:.1f} for the linear model, {positive.aic:.1f} with the log link")
