"""Recording datasets, and running the policies that were trained on them."""

from robotd.common.features import Command, Manifest

MANIFEST = Manifest(
    needs=("cameras", "navigation", "picking"),
    commands=(
        Command("dataset", ".recording.commands:app", "Teach it skills", rank=1),
        Command("policy", ".commands:app", "Teach it skills", rank=2),
        Command("train", "sim.training_commands:app", "Teach it skills", rank=3),
        Command("eval", "sim.training_commands:evaluate", "Teach it skills", rank=4),
    ),
)
