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
# For `make sanitize`. Signed overflow and the like stop the run, as a bad address does.
CHECKED = bool(os.environ.get("EXPFAM_SANITIZE"))
LINKED = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all"] if CHECKED else []
FLAGS += ["-O1", "-g1", *LINKED] if CHECKED else []
BUILD = "build/checked" if CHECKED else "build"
X86_64 = sysconfig.get_platform().endswith("x86_64") and sys.maxsize > 2**32


def kernels(name: str, flags: list[str]) -> Extension:
    return Extension(
        f"expfam.{name}",
        [f"src/expfam/{name}.pyx"],
        depends=glob("src/expfam/_loops/*/*"),
        include_dirs=["src/expfam", numpy.get_include()],
        define_macros=[("NPY_NO_DEPRECATED_API", "NPY_1_7_API_VERSION")],
        extra_compile_args=FLAGS + flags,
        extra_link_args=LINKED,
    )


extensions = [kernels("_kernels", [])]
if X86_64:
    extensions.append(kernels("_kernels_avx2", ["-mavx2", "-mfma"]))

setup(
    ext_modules=cythonize(
        extensions,
        build_dir=BUILD,
        compiler_directives={
            "language_level": 3,
            "boundscheck": CHECKED,
            "wraparound": False,
            "initializedcheck": CHECKED,
            "cdivision": True,
            "autotestdict": False,
            "auto_pickle": False,
        },
    ),
    options={"build": {"build_base": BUILD}, "build_ext": {"parallel": os.cpu_count()}},
)
