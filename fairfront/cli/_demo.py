"""The command ``demo``: the whole product on the Adult census data."""

from pathlib import Path

from fairfront.cli import _showing
from fairfront.cli._failures import DONE
from fairfront.cli._inputs import Flags
from fairfront.cli._terminal import Terminal
from fairfront.data.atomic import check_outputs
from fairfront.datasets import load_adult
from fairfront.errors import InputError
from fairfront.jobs.solve import solve_gamma_fair
from fairfront.report import write_report
from fairfront.storage import save

_CREDIT = (
    "Adult census data: B. Becker and R. Kohavi (1996), UCI Machine Learning Repository, "
    "doi:10.24432/C5XW20, CC BY 4.0. The good outcome is an income above $50,000."
)


def demo(flags: Flags) -> int:
    folder, terminal = Path(flags.out), Terminal(flags.as_json)
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Cannot make the folder {folder}: {error.strerror}.") from error
    model, plot, report = (folder / name for name in ("model.json", "frontier.png", "report.html"))
    check_outputs([model, plot, report])
    X, A, y = load_adult(raw=True)
    data = X, A, (y := y.rename("income over $50,000"))
    terminal.say(_CREDIT, f"{len(y):,} rows; groups by sex. Features: {', '.join(X)}.", "")
    linear = solve_gamma_fair(X, A, y, 0.09)
    terminal.summary(f"{linear}\n")
    logistic = solve_gamma_fair(X, A, y, 0.02, hypothesis="logistic", gain="absolute")
    terminal.summary(f"{logistic}\n")
    save(logistic, model)
    terminal.wrote("model", model)
    _showing.write_plot(logistic, plot, terminal)
    write_report(logistic, report, data=data, source="the Adult census data", notes=[_CREDIT])
    terminal.wrote("report", report)
    results = {"linear": linear, "logistic": logistic}
    terminal.finish({name: _showing.solution_record(result) for name, result in results.items()})
    return DONE
