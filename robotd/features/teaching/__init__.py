"""Recording a limp arm as a person moves it, and replaying that."""

from robotd.common.features import Manifest

MANIFEST = Manifest()
