"""Clean a noisy binary image with an Ising lattice that has a field for each pixel."""

import matplotlib.pyplot as plt
import numpy as np

import expfam as ef

rows, columns = np.mgrid[:48, :96]
ring = np.abs(np.hypot(rows - 24, columns - 28) - 15) < 5
clean = np.where(ring | ((np.abs(rows - 24) < 16) & (np.abs(columns - 72) < 8)), 1, -1)
FLIP = 0.15
noisy = np.where(np.random.default_rng(0).random(clean.shape) < FLIP, -clean, clean)

# Each pixel pulls its spin towards what was seen, by half the log odds of being right.
field = noisy * np.log((1 - FLIP) / FLIP) / 2
model = ef.Ising.lattice(clean.shape, periodic=False, field=field, coupling=0.7)
chains = model.gibbs(200, chains=32, start=noisy, rng=0)
restored = np.where(chains.state.mean(axis=0) > 0, 1, -1).reshape(clean.shape)

figure, axes = plt.subplots(1, 2, figsize=(8, 2.4), layout="constrained")
for ax, image in zip(axes, (noisy, restored), strict=True):
    ax.imshow(image, "gray")
    ax.set(title=f"{np.mean(image != clean):.1%} of the pixels are wrong", xticks=[], yticks=[])
figure.savefig("denoise.png")
