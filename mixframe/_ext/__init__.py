"""Picks the fastest build of the compiled kernels that this processor can run."""

import importlib
import os
import sys
from importlib.machinery import PathFinder
from typing import TYPE_CHECKING

__all__ = ["VARIANT", "kernels", "rebuild", "variants"]

FOLDER = os.path.dirname(__file__)
# Each is a compiled module in each variant.
SUBJECTS = "boosted censored chains clustering elliptical em membership neural regression transforms product".split()  # noqa: SIM905
NOT_BUILT = (
    f"mixframe's kernels are not built in {FOLDER}. In a checkout, run "
    "`pip install --editable .`, or start Python in another folder to use an installed copy."
)

try:
    from mixframe._ext.cpu import supported
except ImportError as error:
    raise ImportError(NOT_BUILT) from error


def variants() -> list[str]:
    """The variants that were built and that this processor can run, slowest first."""
    return [name for name in supported() if PathFinder.find_spec(SUBJECTS[-1], [os.path.join(FOLDER, name)])]


def offer_kernels(package: str) -> None:
    """Give a variant's package the public names of all its modules."""
    for name in ("..base", *(f".{subject}" for subject in SUBJECTS)):
        module = importlib.import_module(name, package)
        vars(sys.modules[package]).update({public: getattr(module, public) for public in module.__all__})


def rebuild(name: str, *arguments: object) -> object:
    """Unpickle a compiled object."""
    return getattr(kernels, name)(*arguments)


if not variants():
    raise ImportError(NOT_BUILT)
VARIANT = os.environ.get("MIXFRAME_CPU") or variants()[-1]
if VARIANT not in variants():
    raise ImportError(f"MIXFRAME_CPU={VARIANT} is not built or cannot run here. Choose from {', '.join(variants())}.")

if TYPE_CHECKING:
    import mixframe._ext.kernels as kernels
else:
    kernels = importlib.import_module(f"mixframe._ext.{VARIANT}")
