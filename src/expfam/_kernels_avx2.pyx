"""The same loops under a second name, which setup.py compiles for AVX2 with FMA."""

include "_kernels.pyx"
