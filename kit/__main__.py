"""`python -m kit` is the `kit` command."""

import sys

from kit._command.main import main

if __name__ == "__main__":
    sys.exit(main())
