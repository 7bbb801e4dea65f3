"""Builds the kernels in ext/ once for each CPU variant; the rest of the packaging is in pyproject.toml."""

import os
import sys
import sysconfig
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup

DIRECTIVES = {
    "language_level": 3,
    "boundscheck": False,
    "wraparound": False,
    "initializedcheck": False,
    "cdivision": True,
    "auto_pickle": False,
}
FLAGS = [] if sys.platform == "win32" else ["-O3", "-g0", "-fno-wrapv", "-fno-math-errno", "-ffp-contract=fast"]
VARIANTS = {"baseline": []}
if sysconfig.get_platform().endswith("x86_64"):
    VARIANTS |= {"avx2": ["-mavx2", "-mfma"], "avx512": ["-mavx512f", "-mavx512dq", "-mavx512vl", "-mfma"]}


def extension(name, source, flags):
    module = Extension(
        f"mixframe._ext.{name}",
        [source],
        include_dirs=["ext"],
        depends=sorted(path.as_posix() for path in Path("ext").iterdir()),
        extra_compile_args=FLAGS + flags,
    )
    return cythonize(module, build_dir=f"build/{name}", include_path=["ext"], compiler_directives=DIRECTIVES)[0]


setup(
    ext_modules=[extension("cpu", "ext/cpu.pyx", [])]
    + [extension(name, "ext/kernels.pyx", flags) for name, flags in VARIANTS.items()],
    options={"build_ext": {"parallel": os.cpu_count()}},
)
