"""Recording datasets, and running the policies that were trained on them."""

from robotd.common.features import Manifest

MANIFEST = Manifest(needs=("cameras",))
