"""The flags for scores that a file holds, and for a file of validation rows."""

from fairfront.cli import _flags as flags

calibrate = flags.column(
    "--calibrate",
    None,
    "The scores are points or deciles, running either way: turn them into probabilities.",
    is_flag=True,
)
validation = flags.column(
    "--validation", "FILE", "Judge on these other rows, which have the same columns."
)
