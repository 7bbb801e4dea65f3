"""Picks the fastest build of the compiled kernels that this processor can run."""

import importlib
import os
from typing import TYPE_CHECKING

try:
    from mixframe._ext.cpu import variants
except ModuleNotFoundError as error:
    raise ImportError(
        f"mixframe's kernels are not built in {os.path.dirname(__file__)}. In a checkout, run "
        "`pip install --editable .`, or start Python in another folder to use an installed copy."
    ) from error

VARIANT = os.environ.get("MIXFRAME_CPU") or variants()[-1]
if VARIANT not in variants():
    raise ImportError(f"MIXFRAME_CPU={VARIANT} cannot run on this processor. Choose from {', '.join(variants())}.")

if TYPE_CHECKING:
    from mixframe._ext import baseline as kernels
else:
    kernels = importlib.import_module(f"mixframe._ext.{VARIANT}")

__all__ = ["VARIANT", "kernels", "rebuild", "variants"]


def rebuild(name: str, *arguments: object) -> object:
    """Unpickle a compiled object."""
    return getattr(kernels, name)(*arguments)
