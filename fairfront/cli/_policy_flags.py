"""The command ``policy`` and its help."""

from collections.abc import Callable
from typing import Any

import click

from fairfront.cli import _flags as flags
from fairfront.hypotheses import CLASSES

_NOTIONS = ("demographic_parity", "equal_opportunity", "predictive_equality", "equalized_odds")
_EXAMPLES = """\b
Examples:
  fairfront policy loans.csv --label repaid --positive yes --group sex \\
      --min-ratio 0.8 --approval-rate 0.7 --confidence 0.95 --out policy.json
  fairfront policy loans.csv --label repaid --positive yes --group sex --around score \\
      --min-ratio 0.8 --payoffs interest,loss --cost amount --budget 5e6"""


def command(run: Callable[[dict[str, Any]], int]) -> click.Command:
    @click.command(
        cls=flags.Command,
        short_help="Find the best decisions at a required approval ratio.",
        epilog=_EXAMPLES,
    )
    @click.argument("file")
    @flags.people
    @flags.features
    @flags.fairness("--min-ratio", "X", "The least ratio of two groups' rates.", type=float)
    @flags.fairness("--max-gap", "X", "Or their largest difference.", type=float)
    @flags.fairness(
        "--notion",
        "NAME",
        f"Which rates: {', '.join(_NOTIONS)}. The first, of approvals, is the default.",
        default=_NOTIONS[0],
        type=click.Choice(_NOTIONS, case_sensitive=False),
    )
    @flags.fairness(
        "--confidence", "X", "Make it hold on new people at this level, such as 0.95.", type=float
    )
    @flags.fairness("--validation", "FILE", "Other rows, on which to measure the policy.")
    @flags.decision("--approval-rate", "X", "The share to approve; or whatever pays.", type=float)
    @flags.decision(
        "--payoffs",
        "GOOD,BAD",
        "What approving each outcome is worth: numbers or columns; 1,-1 by default.",
        default="1,-1",
    )
    @flags.decision("--cost", "COL", "What each approval uses: a column or a number.")
    @flags.decision("--budget", "X", "The most that approvals in FILE may use.", type=float)
    @flags.model(
        "--class class_name",
        "NAME",
        "boosted (default), or a class with coefficients, for one model and one cut-off.",
        type=click.Choice(list(CLASSES), case_sensitive=False),
    )
    @flags.limits
    @flags.output("--out", "FILE", "Save the policy, as JSON, for the command predict.")
    @flags.plot
    @flags.output("--seed", "N", "Picks the held-out rows.", type=click.IntRange(0), default=0)
    @flags.as_json
    @flags.reading
    @flags.drop_incomplete
    @flags.scheduler
    def policy(**given: Any) -> int:
        """Find the most valuable group-blind rule for approving people that meets a target.

        FILE is a table with one row for each person, or a folder of Parquet files.
        """
        return run(given)

    return policy
