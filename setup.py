"""Builds the kernels: once for any processor and, on x86-64, again for AVX2 with FMA."""

import os
import sys
import sysconfig
from glob import glob

import numpy
from Cython.Build import cythonize
from setuptools import Extension, setup

# Neither maths flag changes a result: NaN and infinity stay intact.
FLAGS = [
    "-O3",
    "-g0",
    "-fno-math-errno",
    "-fno-trapping-math",
    "-fno-wrapv",
    "-Wno-unused-function",
]
# The vector maths must be inlined into its loops, which a compiler's usual budgets do not allow.
FLAGS += ["-DCYTHON_INLINE=inline __attribute__((always_inline))"]
X86_64 = sysconfig.get_platform().endswith("x86_64") and sys.maxsize > 2**32


def kernels(name: str, flags: list[str]) -> Extension:
    return Extension(
        f"expfam.{name}",
        [f"src/expfam/{name}.pyx"],
        depends=glob("src/expfam/_loops/*"),
        include_dirs=["src/expfam", numpy.get_include()],
        define_macros=[("NPY_NO_DEPRECATED_API", "NPY_1_7_API_VERSION")],
        extra_compile_args=FLAGS + flags,
    )


extensions = [kernels("_kernels", [])]
if X86_64:
    extensions.append(kernels("_kernels_avx2", ["-mavx2", "-mfma"]))

setup(
    ext_modules=cythonize(
        extensions,
        build_dir="build",
        compiler_directives={
            "language_level": 3,
            "boundscheck": False,
            "wraparound": False,
            "initializedcheck": False,
            "cdivision": True,
            "autotestdict": False,
            "auto_pickle": False,
        },
    ),
    options={"build_ext": {"parallel": os.cpu_count()}},
)
