"""Entry point of `python -m allocbench`."""

import sys

from allocbench.cli import main

if __name__ == "__main__":
    sys.exit(main())
