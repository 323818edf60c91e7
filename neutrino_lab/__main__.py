"""`python -m neutrino_lab` is the `neutrino` command."""

import sys

from neutrino_lab.cli import main

sys.exit(main())
