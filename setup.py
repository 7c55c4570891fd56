"""Builds the kernels: once for any processor and, on x86-64, again for AVX2 with FMA.

They need the vector extensions of GCC or Clang. On Windows that is clang-cl, with the headers and
the linker of Visual Studio.
"""

import os
import shutil
import sys
import sysconfig
from glob import glob

import numpy
from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.errors import PlatformError

# Neither maths flag changes a result: NaN and infinity stay intact.
FLAGS = [
    "-O3",
    "-g0",
    "-fno-math-errno",
    "-fno-trapping-math",
    "-fno-wrapv",
    "-Wno-unused-function",
]
MACROS = [
    ("NPY_NO_DEPRECATED_API", "NPY_1_7_API_VERSION"),
    # The vector maths must be inlined into its loops, which a compiler's budgets do not allow.
    ("CYTHON_INLINE", "inline __attribute__((always_inline))"),
]
# For `make sanitize`. Signed overflow and the like stop the run, as a bad address does.
CHECKED = bool(os.environ.get("EXPFAM_SANITIZE"))
LINKED = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all"] if CHECKED else []
FLAGS += ["-O1", "-g1", *LINKED] if CHECKED else []
BUILD = "build/checked" if CHECKED else "build"
# The platform is the one built for, which _PYTHON_HOST_PLATFORM names in a cross build.
# macOS's universal2 has Arm code in the same file, and so gets the baseline alone.
X86_64 = sysconfig.get_platform().endswith(("x86_64", "amd64")) and sys.maxsize > 2**32


class BuildKernels(build_ext):
    """Puts clang-cl in the place of Microsoft's compiler, for which setuptools has no setting."""

    def build_extensions(self) -> None:
        if self.compiler.compiler_type == "msvc":
            self.use_clang_cl()
        super().build_extensions()

    def use_clang_cl(self) -> None:
        clang_cl = shutil.which("clang-cl")
        if clang_cl is None:
            raise PlatformError(
                "expfam needs clang-cl on the PATH: install LLVM, or use the developer prompt of "
                "a Visual Studio that has the C++ Clang tools"
            )
        # This finds Visual Studio. Left until the first compilation, it would set `cc` again.
        if not self.compiler.initialized:
            self.compiler.initialize()
        self.compiler.cc = clang_cl
        for extension in self.extensions:
            flags = extension.extra_compile_args
            extension.extra_compile_args = [f"/clang:{flag}" for flag in flags]


def kernels(name: str, flags: list[str]) -> Extension:
    return Extension(
        f"expfam.{name}",
        [f"src/expfam/{name}.pyx"],
        depends=glob("src/expfam/_loops/*/*"),
        include_dirs=["src/expfam", numpy.get_include()],
        define_macros=MACROS,
        extra_compile_args=FLAGS + flags,
        extra_link_args=LINKED,
    )


extensions = [kernels("_kernels", [])]
if X86_64:
    extensions.append(kernels("_kernels_avx2", ["-mavx2", "-mfma"]))

setup(
    cmdclass={"build_ext": BuildKernels},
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
