"""How the audit's simulation reports its rates, and judges them."""

from benchmarks.audit_simulation import misses, tables


def outcomes(column, counts, runs=500):
    """Coverage in so many runs for each candidate, beside one cell of each other table."""
    found = {
        ("false alarms", "four groups", 1000, "Bayes", "best"): [False] * runs,
        ("found", "four groups", 1000, "penalty", "best"): [True] * runs,
    }
    for name, count in zip("abc", counts, strict=True):
        found["coverage", "four groups", 1000, column, name] = [k < count for k in range(runs)]
    return found


def test_one_candidates_shortfall_is_not_averaged_away():
    found = outcomes("cost", (482, 481, 460))
    (miss,) = misses(found, quick=False)
    assert "cost, c: 92.0%" in miss
    assert tables(found)["coverage"].split() == [
        "cost",
        "four",
        "groups",
        "1000",
        "92.0",
        "to",
        "96.4",
    ]


def test_the_widest_gap_has_the_same_target():
    assert len(list(misses(outcomes("imbalance", (498, 498, 498)), quick=False))) == 3
    assert list(misses(outcomes("imbalance", (465, 475, 485)), quick=False)) == []


def test_a_quick_run_fails_only_beyond_chance():
    assert list(misses(outcomes("cost", (16, 19, 20), runs=20), quick=True)) == []
    assert len(list(misses(outcomes("cost", (8, 19, 20), runs=20), quick=True))) == 1
