"""How the audit's simulation reports its rates, and judges them."""

from benchmarks.audit_simulation import remarks, status, tables


def outcomes(column, counts, runs=500):
    """Coverage in so many runs for each candidate, beside one cell of each other table."""
    found = {
        ("false alarms", "four groups", 1000, "Bayes", "best"): [False] * runs,
        ("found", "four groups", 1000, "penalty", "best"): [True] * runs,
    }
    for name, count in zip("abc", counts, strict=True):
        found["coverage", "four groups", 1000, column, name] = [k < count for k in range(runs)]
    return found


def verdicts(*given, **options):
    return [verdict for verdict, _ in remarks(outcomes(*given, **options))]


def test_one_candidates_shortfall_is_not_averaged_away():
    found = outcomes("cost", (482, 481, 440))
    ((_, figures),) = missed = list(remarks(found))
    assert "cost, c: 88.0%" in figures
    assert status(missed) == 1
    assert tables(found)["coverage"].endswith("88.0 to 96.4")


def test_wide_intervals_are_reported_but_pass():
    assert verdicts("imbalance", (498, 498, 498)) == ["Conservative"] * 3
    assert status(list(remarks(outcomes("imbalance", (498, 498, 498))))) == 0
    assert verdicts("imbalance", (465, 475, 485)) == []


def test_a_shortfall_is_always_shown_but_fails_only_beyond_chance():
    assert verdicts("cost", (16, 19, 19), runs=20) == ["Off target, perhaps by chance"]
    assert verdicts("cost", (8, 19, 19), runs=20) == ["Missed"]


def test_false_alarms_fail():
    found = {("false alarms", "weights", 1000, "Bayes", "best"): [k < 50 for k in range(500)]}
    assert status(list(remarks(found))) == 1
