import sys

from ninetoothed_spec.cli import main

if __name__ == "__main__":
    sys.exit(main())
