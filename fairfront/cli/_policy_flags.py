"""The flags of the command ``policy``."""

from fairfront.cli import _flags as flags
from fairfront.hypotheses import CLASSES

policy_options = flags.together(
    flags.fairness("--min-ratio", "X", "The least ratio of two groups' rates.", type=float),
    flags.fairness("--max-gap", "X", "Or their largest difference.", type=float),
    flags.notion("demographic_parity"),
    flags.fairness(
        "--confidence", "X", "Make it hold on new people at this level, such as 0.95.", type=float
    ),
    flags.decision("--approval-rate", "X", "The share to approve; or whatever pays.", type=float),
    flags.decision(
        "--payoffs",
        "GOOD,BAD",
        "What approving each outcome is worth: numbers or columns; 1,-1 by default.",
        default="1,-1",
    ),
    flags.decision("--cost", "COL", "What each approval uses: a column or a number."),
    flags.decision("--budget", "X", "The most that all approvals in FILE may use.", type=float),
    flags.model(
        "--class class_name",
        "NAME",
        "boosted (default); or a class such as logistic, for one model and one cut-off.",
        default="boosted",
        **flags.one_of(*CLASSES),
    ),
    flags.limits,
)
