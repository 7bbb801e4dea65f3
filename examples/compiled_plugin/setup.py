from pathlib import Path

from Cython.Build import cythonize
from setuptools import setup

import mixframe

# Cython searches sys.path for mixframe's declarations, and an editable install is not on it.
installed = str(Path(mixframe.__file__).parents[1])
setup(ext_modules=cythonize("mixframe_logistic/density.pyx", include_path=[installed], build_dir="build"))
