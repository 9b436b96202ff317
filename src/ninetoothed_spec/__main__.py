import sys

from ninetoothed_spec.cli import main

sys.exit(main())
