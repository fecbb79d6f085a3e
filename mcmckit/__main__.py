"""`python -m mcmckit`."""

import sys

from mcmckit.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
