"""Builds each subject in ext/ once for each CPU variant; the rest of the packaging is in pyproject.toml."""

import os
import shutil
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
    VARIANTS["avx2"] = ["-mavx2", "-mfma"]
    VARIANTS["avx512"] = ["-mavx512f", "-mavx512bw", "-mavx512dq", "-mavx512vl", "-mfma"]
SHARED = "mixframe._ext.memoryviews"  # Cython's own support code, compiled once and not into every module
DEPENDS = sorted(path.as_posix() for path in [*Path("ext").rglob("*.*"), Path("mixframe/_ext/base.pxd")])


def extension(name, source, flags=()):
    options = {"include_dirs": ["ext"], "depends": DEPENDS, "extra_compile_args": [*FLAGS, *flags]}
    return Extension(f"mixframe._ext.{name}", [source.as_posix()], **options)


def translate(modules, folder):
    options = {"compiler_directives": DIRECTIVES, "shared_utility_qualified_name": SHARED}
    return cythonize(modules, build_dir=folder, include_path=["ext", ".", folder], **options)


def subjects(variant):
    """A subject's .pxd is copied under its module's name, so that `from .subject cimport` stays in one variant."""
    sources, package = sorted(Path("ext").glob("*/*.pyx")), Path(f"build/{variant}/mixframe/_ext/{variant}")
    package.mkdir(parents=True, exist_ok=True)
    for declarations in filter(Path.exists, (source.with_suffix(".pxd") for source in sources)):
        shutil.copy2(declarations, package)
    return translate([extension(f"{variant}.{s.stem}", s, VARIANTS[variant]) for s in sources], f"build/{variant}")


common = [extension(source.stem, source) for source in sorted(Path("ext").glob("*.pyx"))]
common = translate([*common, extension("memoryviews", Path("memoryviews.c"))], "build/common")
setup(
    ext_modules=[module for variant in VARIANTS for module in subjects(variant)] + common,
    options={"build_ext": {"parallel": os.cpu_count()}},
)
