"""What users are offered on each object. A name that is added here must be kept for ever."""

import numpy as np

import fairfront as ff

X, A, Y, SCORES = ff.datasets.make_synthetic(600, 2, shift=1.5)
MODEL = "feature_names predict_score reasons unfamiliar coef intercept"
FIGURES = "ratio gap approval_rate value realised_value spending"


def offered(thing):
    return {name for name in dir(thing) if not name.startswith("_")}


def test_a_class_offers_its_parameters():
    limits = "max_norm coef_bounds constraints"
    for hypothesis, names in [
        (ff.Linear(), f"{limits} use_group bounded"),
        (ff.Logistic(), f"{limits} use_group"),
        (ff.Around("old"), f"{limits} score calibrate exclude"),
        (ff.Boosted(), "monotone exclude seed"),
        (ff.Scorecard(), "monotone max_bins max_norm"),
        (ff.Tabular(), ""),
        (ff.Mixture(), ""),
    ]:
        assert offered(hypothesis) == {*names.split(), "get_params", "set_params"}


def test_models_and_notes_offer_nothing_that_only_the_library_needs():
    audit = ff.audit(SCORES * np.where(X[:, 0] < 0, 0.4, 1), X, A, Y)
    model = ff.solve_gamma_fair(X, A, Y, np.inf).model
    assert offered(model) == {*MODEL.split(), "points_table"}
    assert offered(audit.alternative) == {*MODEL.split(), "score_coef", "score_limits"}
    assert offered(audit.notes[0]) - offered("") == {"code", "level", "fields"}


def test_a_policy():
    policy = ff.solve_policy(X, A, Y, min_ratio=0.5, hypothesis="linear", validation=(X, A, Y))
    outcome = f"{FIGURES} baseline by_group by_attribute swaps"
    own = "upper_bound shadow_prices validation notes model cutoff decide margin reasons unfamiliar"
    own += " verdict directions strongest_declined limits select program describe"
    assert offered(policy.baseline) == set(FIGURES.split())
    assert offered(policy.validation) == set(outcome.split())
    assert offered(policy) == {*outcome.split(), *own.split(), "to_frame", "plot"}
