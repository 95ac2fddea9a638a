"""Prices full-size runs for GPUs that are not here. The stand-in device traces them, and a timeline times them."""

import sys

from bootstrap import ROOT

sys.path.append(str(ROOT / "tests" / "support"))  # for the stand-in
