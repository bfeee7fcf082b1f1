"""`python -m acsfm_ros` is `acsfm`."""

import sys

from .cli import main

sys.exit(main())
