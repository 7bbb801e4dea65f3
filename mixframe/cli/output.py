"""Checks on the file that a command will write."""

import os
import sys
import tempfile


def check_output(output: str, source: str) -> None:
    """Refuse, before any work, an output that cannot be written or that is the input ``source``."""
    if output in ("", "-") or (os.path.exists(output) and not os.path.isfile(output)):
        raise ValueError(f"cannot write {output!r}: give -o the name of a file")
    if os.path.exists(output):
        if os.path.samestat(os.stat(output), os.stat(sys.stdin.fileno() if source == "-" else source)):
            raise ValueError(f"cannot write {output!r}: it is the input; give -o another name")
        if not os.access(output, os.W_OK):
            raise ValueError(f"cannot write {output!r}: it is read-only")
    folder = os.path.dirname(output) or "."
    try:
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise ValueError(f"cannot write {output!r}: {folder}: {error.strerror}") from None
