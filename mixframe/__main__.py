"""``python -m mixframe`` is the ``mixframe`` command."""

import sys

from mixframe.cli import main

if __name__ == "__main__":
    sys.exit(main())
