"""The audit as users call it."""

import copy
import functools
import math
import pickle
import re

import numpy as np
import pandas as pd
import pytest
from scipy import sparse as sp
from scipy.special import expit, logit

import fairfront as ff
from fairfront.evaluation.correction import Corrector
from tests import oracles

N = 3000
# Only the summary tells "no gap was shown" from "there is a gap, but no correction was shown".
NO_GAP = "from zero"


@functools.cache
def planted(n=N, n_groups=2):
    """Scores that punish a proxy, the last column, which says nothing of the label."""
    X, A, y, bayes = ff.datasets.make_synthetic(n, n_groups=n_groups)
    proxy = np.random.default_rng(1).normal(size=n) + 1.5 * A / (n_groups - 1)
    return expit(logit(bayes) + proxy - 0.75), np.column_stack([X, proxy]), A, y


def honest(n=N):
    X, A, y, bayes = ff.datasets.make_synthetic(n)
    return bayes, X, A, y


def as_table(X):
    return pd.DataFrame(X, columns=["income", "debt", "age", "years", "savings", "postcode"])


def words(result):
    return " ".join(result.describe(verbose=True).split())


def noted(result, code):
    return [note.fields for note in result.notes if note.code == code]


def test_a_penalty_on_a_proxy_is_found_and_undone():
    result = ff.audit(*planted(), 1.0)
    assert result.disqualified is True
    assert result.gamma_lower_bound == math.inf
    assert ff.audit(*planted(), math.inf).disqualified
    model = result.alternative
    assert model.coef[-1] + model.score_coef < 0.5  # what is left of the planted weight of 1
    assert re.search(r"disqualified\D+1\b", words(result))
    assert "not shown" not in words(result)


def test_a_cell_of_four_hides_no_gap_between_large_groups():
    s, X, A, y = honest(600)
    four = np.isin(np.arange(len(y)), np.flatnonzero(y)[:4])
    groups = np.where(four, 2, A)
    large = ff.evaluate(s[~four], A[~four], y[~four]).to_frame().loc["imbalance"]
    assert large["low"] > large["value"] / 3
    training = np.where(np.arange(len(y)) < 40, 2, A)
    result = ff.audit(s, X, training, y, validation=(s, X, groups, y), min_group_size=0)
    assert result.gamma_lower_bound == 0
    assert NO_GAP not in words(result)
    assert noted(result, "small_cells")
    assert "merg" in words(result)  # the advice is to merge the small groups


def test_the_verdict_turns_at_the_bound():
    bound = ff.audit(*honest()).gamma_lower_bound
    assert 0 < bound < 1
    below, at = (ff.audit(*honest(), gamma) for gamma in (0.999 * bound, bound))
    assert (below.disqualified, at.disqualified) == (True, False)
    assert "not shown" in words(at)
    # The summary rounds the bound down, so that it never claims more than was shown.
    unit = 10.0 ** (math.floor(math.log10(bound)) - 2)
    assert re.search(rf"\b{bound // unit * unit:.3g}\b", words(at))


def test_without_a_gap_there_is_no_alternative():
    X, A, y, bayes = ff.datasets.make_synthetic(N, shift=0)
    result = ff.audit(bayes, X, A, y, 0.0, threshold=0.5)
    assert (result.disqualified, result.gamma_lower_bound) == (False, 0)
    assert result.alternative is result.chosen is result.before_after is None
    assert list(result.by_group["scores"]) == ["before", "before"]
    assert NO_GAP in words(result)


@pytest.mark.parametrize("gamma", [None, 1e-4, 1.0])
def test_the_summary_never_clears_a_model(gamma):
    result = ff.audit(*honest(), gamma, exclude=1, seed=7)
    text = words(result)
    assert (result.disqualified is None) == (gamma is None)
    assert not re.search(r"\bfair\b", text, re.IGNORECASE)
    assert "hidden_gaps" not in [note.code for note in result.notes]
    assert (result.searched, result.excluded, result.seed) == (("x0", "x2", "x3", "x4"), ("x1",), 7)
    for name in (*result.searched, *result.excluded):
        assert repr(name) in text
    assert re.search(r"seed\W+7\b", text)


@pytest.mark.parametrize("notion", oracles.STRATA)
@pytest.mark.parametrize("n_groups", [2, 4])
def test_the_alternative_is_fairer_on_new_rows(notion, n_groups):
    s, X, A, y = planted(20_000, n_groups)
    weight = np.random.default_rng(2).integers(0, 4, len(y))
    seen, new = slice(N), slice(N, None)
    result = ff.audit(s[seen], X[seen], A[seen], y[seen], notion=notion, sample_weight=weight[seen])
    C, _ = oracles.contrasts(A[new], y[new], notion, weight[new])
    h = result.alternative.predict_score(X[new], scores=s[new])
    assert np.abs(C @ h).max() < 0.7 * np.abs(C @ s[new]).max()
    row = result.candidates.loc[result.chosen]
    assert abs(row["imbalance"]) < result.evaluation.imbalance
    assert result.before_after.after.imbalance == pytest.approx(row["imbalance"])
    assert result.before_after.after.loss - result.evaluation.loss == pytest.approx(row["cost"])
    assert f"{row['cost']:+.2g} [{row['cost_low']:+.2g}, {row['cost_high']:+.2g}]" in words(result)


def test_the_alternative_follows_its_formula_and_can_be_saved(tmp_path):
    s, X, A, y = planted()
    X = X + np.array([1e6, 0, 0, 0, 0, 0])
    model = ff.audit(s, X, A, y).alternative
    expected = expit(model.score_coef * logit(s) + X @ model.coef + model.intercept)
    np.testing.assert_allclose(model.predict_score(X, scores=s), expected, atol=1e-8)
    ff.save(model, tmp_path / "model.json")
    loaded = ff.load(tmp_path / "model.json")
    assert (loaded.predict_score(X, scores=s) == model.predict_score(X, scores=s)).all()
    with pytest.raises(ff.InputError, match=f"scores.*{N - 1:,}"):
        model.predict_score(X, scores=s[1:])
    with pytest.raises(ff.InputError, match=r"scores.*\[0, 1\]"):
        model.predict_score(X, scores=s + 1)


def test_decisions_follow_the_policy():
    s, X, A, y = planted()
    table = ff.audit(s, X, A, y, threshold=0.6).by_group
    before = table[table["scores"] == "before"]
    expected = [np.mean(s[(group == A) & (y == 1)] >= 0.6) for group in (0, 1)]
    np.testing.assert_allclose(before["true_positive_rate"], expected)
    table = ff.audit(s, X, A, y, approval_rate=0.3).by_group
    approved = (table["approval_rate"] * table["share"]).groupby(table["scores"]).sum()
    np.testing.assert_allclose(approved[["before", "after"]], 0.3)


def test_a_squeeze_is_told_from_a_change_in_decisions():
    s, X, A, y = planted()
    squeezed, real = ff.audit(s, X, A, y, exclude=range(6)), ff.audit(s, X, A, y)
    assert squeezed.searched == ()
    for code in ("unmoved_decisions", "squeezed"):
        assert noted(squeezed, code)
        assert not noted(real, code)
    assert all(note in words(squeezed) for note in squeezed.notes)


def test_a_final_fit_that_is_no_fairer_is_withheld(monkeypatch):
    fit = Corrector.fit

    def overshoot(self, held_out, *recipes):
        found = fit(self, held_out, *recipes)
        return [c._replace(scores=1 - self.given) for c in found] if held_out is None else found

    monkeypatch.setattr(Corrector, "fit", overshoot)
    result = ff.audit(*planted(), 1.0)
    assert result.disqualified
    assert result.alternative is None
    assert noted(result, "no_alternative")


def _sparse(s, X, A, y):
    return (s, sp.csr_matrix(X), A, y), {}


def _units(s, X, A, y):
    return (s, X * [1e9, 1e-9, -1, 1, 1, 1] + [0, 0, 0, 1e6, 0, 0], A, y), {}


def _labels(s, X, A, y):
    return (list(s), as_table(X), A, np.where(y, "yes", "no")), {"pos_label": "yes"}


def _certain_groups(s, X, A, y):
    return (s, X, ff.GroupProbabilities(np.eye(2)[A]), y), {}


def _equal_weights(s, X, A, y):
    return (s, X, A, y), {"sample_weight": np.full(len(y), 50)}


def _weightless_rows(*inputs):
    # So many that the real rows straddle two parts of the sample.
    spare = 65_536 - N // 2
    padded = tuple(np.concatenate([np.repeat(v[:1], spare, axis=0), v]) for v in inputs)
    return padded, {"sample_weight": np.arange(spare + N) >= spare}


@pytest.mark.parametrize(
    "restate", [_sparse, _units, _labels, _certain_groups, _equal_weights, _weightless_rows]
)
def test_the_same_question_gets_the_same_answer(restate):
    inputs, options = restate(*planted())
    expected = ff.audit(*planted()).candidates
    pd.testing.assert_frame_equal(ff.audit(*inputs, **options).candidates, expected, rtol=1e-6)


@pytest.mark.parametrize("loss", [ff.SquaredLoss, ff.LogLoss])
def test_the_scale_of_the_loss_changes_only_the_cost(loss):
    plain, scaled = (ff.audit(*honest(), loss=loss(scale)) for scale in (1, 40))
    assert scaled.gamma_lower_bound == plain.gamma_lower_bound > 0
    np.testing.assert_allclose(scaled.candidates["cost"], 40 * plain.candidates["cost"])


def test_the_seed_decides_and_inputs_are_untouched():
    s, X, A, y = planted()
    inputs = (s, as_table(X), A, y)
    kept = copy.deepcopy(inputs)
    first, again, other = (ff.audit(*inputs, exclude="age", seed=seed) for seed in (0, 0, 1))
    assert first.candidates.equals(again.candidates)
    assert not first.candidates.equals(other.candidates)
    assert list(inputs[1]) == list(kept[1])
    for now, before in zip(inputs, kept, strict=True):
        np.testing.assert_array_equal(now, before)


def test_the_result_holds_no_rows():
    small, large = (len(pickle.dumps(ff.audit(*planted(n)))) for n in (N, 20_000))
    assert large < small + 2000


@pytest.mark.parametrize("exclude", ["postcode", ["postcode"], 5, np.array([5])])
def test_an_excluded_column_is_not_read(exclude):
    s, X, A, y = planted()
    table = as_table(X).assign(postcode=[f"id{k}" for k in range(N)])
    result = ff.audit(s, table, A, y, exclude=exclude)
    assert result.excluded == ("postcode",)
    assert result.searched == result.alternative.feature_names == tuple(table)[:5]
    pd.testing.assert_frame_equal(result.candidates, ff.audit(s, X[:, :5], A, y).candidates)
    result.alternative.predict_score(table.drop(columns="postcode"), scores=s)


def test_an_array_keeps_its_width_when_columns_are_excluded():
    s, X, A, y = planted()
    model = ff.audit(s, X, A, y, exclude=[0, "x5"]).alternative
    assert list(np.flatnonzero(model.coef)) == [1, 2, 3, 4]
    narrow = ff.audit(s, X[:, 1:5], A, y).alternative.predict_score(X[:, 1:5], scores=s)
    np.testing.assert_allclose(model.predict_score(X, scores=s), narrow)


def test_text_columns_and_their_one_hot_form():
    s, X, A, y = planted()
    table = as_table(X).assign(postcode=np.array(list("abcd"))[np.digitize(X[:, 5], [0, 1, 2])])
    dummies = pd.get_dummies(table, prefix_sep="=")
    text, flags = ff.audit(s, table, A, y), ff.audit(s, dummies, A, y)
    pd.testing.assert_frame_equal(text.candidates, flags.candidates)
    assert text.alternative.feature_names == tuple(dummies)
    assert ff.audit(s, dummies, A, y, exclude="postcode").excluded == tuple(dummies)[5:]


def test_the_group_is_never_a_feature():
    s, X, A, y = planted()
    table = as_table(X).assign(sex=A)
    result = ff.audit(s, table, table["sex"], y)
    assert "sex" not in result.alternative.feature_names
    assert noted(result, "group_excluded") == [{"columns": ["sex"]}]
    assert not noted(ff.audit(s, as_table(X), table["sex"], y), "group_excluded")


@pytest.mark.parametrize(
    "recode",
    [
        lambda A: {"gender": np.where(A, "M", "F")},
        lambda A: {"sex_F": A == 0, "sex_M": A == 1},
        lambda A: {"code": 7.5 - 3 * A},
        lambda A: {"title": np.where(A, "Mr", np.where(np.arange(N) % 2, "Mrs", "Miss"))},
        lambda A: {"service": np.where(A, np.arange(N), np.nan)},
    ],
    ids=["text", "one-hot", "numbers", "one level", "being missing"],
)
def test_the_group_is_barred_under_any_name(recode):
    s, X, A, y = planted()
    copies = recode(A)
    result = ff.audit(s, as_table(X).assign(**copies).iloc[:, ::-1], A, y, exclude="age")
    assert set(result.excluded) == {"age", *copies}
    assert noted(result, "group_excluded") == [{"columns": list(copies)[::-1]}]
    assert result.alternative.feature_names == result.searched
    expected = ff.audit(s, as_table(X), A, y, exclude="age").candidates
    pd.testing.assert_frame_equal(result.candidates, expected)


@pytest.mark.parametrize("container", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("certain", [False, True])
def test_the_group_is_barred_in_an_array(container, certain):
    s, X, A, y = planted(n_groups=4)
    groups = ff.GroupProbabilities(np.eye(4)[A]) if certain else A
    wide = container(np.column_stack([A == 2, X, A]))
    result = ff.audit(s, wide, groups, y)
    assert result.excluded == ("x0", "x7")
    assert not result.alternative.coef[[0, 7]].any()
    pd.testing.assert_frame_equal(result.candidates, ff.audit(s, X, A, y).candidates)
    assert not noted(ff.audit(s, wide, groups, y, exclude=[0, 7]), "group_excluded")


def test_one_side_of_an_intersection_is_barred():
    s, X, A, y = planted(n_groups=4)
    groups = pd.DataFrame({"sex": A // 2, "band": A % 2})
    assert ff.audit(s, as_table(X).assign(young=1 - A % 2), groups, y).excluded == ("young",)


def test_a_copy_with_a_typo_is_still_a_copy():
    s, X, A, y = planted(70_000)  # the last row is in a second part of the sample
    last = np.arange(len(y)) == len(y) - 1
    wide = np.column_stack([X, A ^ last, y ^ last, np.ones(len(y))])
    assert ff.audit(s, wide, A, y, exclude=7).excluded == ("x6", "x7")


@pytest.mark.parametrize(
    "recode",
    [
        lambda y: y,
        lambda y: 5 - 2.5 * y,
        lambda y: np.where(y, "closed", np.where(np.arange(N) % 2, "late", "lost")),
        lambda y: np.where(y, np.arange(N), np.nan),
    ],
    ids=["copy", "numbers", "one level", "being missing"],
)
def test_the_label_is_refused_as_a_feature(recode):
    s, X, A, y = honest()
    table = pd.DataFrame(X).assign(repaid=recode(y))
    with pytest.raises(ff.InputError, match=r"'repaid'.*label.*exclude='repaid'"):
        ff.audit(s, table, A, y, 1.0, exclude=0)
    assert not ff.audit(s, table, A, y, 1.0, exclude="repaid").disqualified


@pytest.mark.parametrize("container", [np.asarray, sp.csr_array])
def test_the_label_is_refused_in_an_array(container):
    s, X, A, y = honest()
    wide = container(np.column_stack([X, y, 1 - y]))
    with pytest.raises(ff.InputError, match=r"'x5'.*label.*'x6'"):
        ff.audit(s, wide, A, y, 1.0)
    assert not ff.audit(s, wide, A, y, 1.0, exclude=[5, 6]).disqualified


def test_many_features_for_the_rows_are_noted():
    s, X, A, y = honest()
    table = pd.DataFrame(X).assign(branch=[f"b{k % 200}" for k in range(N)])
    crowded = ff.audit(s, table, A, y, 1.0)
    (note,) = [note for note in crowded.notes if note.code == "many_features"]
    assert note.fields == {"features": 205, "width": 200, "column": "branch", "rows": N}
    assert "exclude" in note
    assert "wider" not in words(crowded)  # a wider search is then the wrong advice
    for result in ff.audit(s, table, A, y, 1.0, exclude="branch"), ff.audit(*honest(300), 1.0):
        assert not noted(result, "many_features")
        assert "wider" in words(result)


def test_scores_of_exactly_zero_and_one():
    s, X, A, y = planted()
    coarse = ff.audit(s.round(1), X, A, y, 1.0)
    assert coarse.disqualified
    ends = coarse.alternative.predict_score(np.zeros((4, 6)), scores=[0, 0.1, 0.9, 1])
    assert (np.diff([0, *ends, 1]) > 0).all()
    with pytest.raises(ff.InputError, match=r"0 or 1.*calibrate"):
        ff.audit(s > 0.5, X, A, y, 1.0)


@pytest.mark.parametrize("value", [0, 0.3, 1])
def test_constant_scores_show_nothing(value):
    _, X, A, y = planted()
    result = ff.audit(np.full(N, value), X, A, y, 0.0)
    assert not result.disqualified
    assert noted(result, "flat_scores")


def test_a_cell_that_is_one_heavy_row_shows_nothing():
    s, X, A, y = planted()
    weight = np.ones(N)
    weight[np.argmax(s * y * A)] = 1e9
    assert ff.audit(s, X, A, y, sample_weight=weight).gamma_lower_bound == 0


def test_too_few_rows_names_the_cell():
    s, X, A, y = planted()
    group = np.where(A, "large", "other")
    group[np.flatnonzero(y)[:4]] = "small"
    with pytest.raises(ff.InputError, match=r"'small'.*\b4\b.*y = 1.*\b5\b"):
        ff.audit(s, X, group, y, min_group_size=0)
    group[np.flatnonzero(y)[4]] = "small"
    (small,) = noted(ff.audit(s, X, group, y, min_group_size=0), "small_cells")
    assert [rows for _, rows in small["cells"]] == [5]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"exclude": ["Postcod"]}, "'Postcod'(?!.*'income').*'postcode'"),
        ({"exclude": "zzz"}, "'zzz'.*'income'"),
        ({"exclude": [6]}, r"exclude.*\b6\b.*X.*\b6\b"),
        ({"exclude": [True]}, "exclude.*True"),
        ({"gamma": -1}, "gamma=-1"),
        ({"seed": None}, "seed=None"),
        ({"notion": "parity"}, "notion='parity'"),
        ({"loss": "zero_one"}, "0/1.*loss='squared'"),
        ({"loss": "log", "scores": np.zeros(N)}, "infinite.*loss='squared'"),
        ({"threshold": 0.5, "approval_rate": 0.5}, "threshold.*approval_rate"),
        ({"scores": np.full(N, 2)}, r"scores.*\[0, 1\]"),
        ({"scores": np.full(N, np.nan)}, r"scores.*missing.*\brow 0\b"),
        ({"scores": np.zeros(N - 1)}, f"scores.*{N - 1:,}"),
        ({"scores": pd.Series(np.zeros(N))[::-1]}, r"index.*\bX\b.*scores"),
    ],
)
def test_bad_input(change, message):
    s, X, A, y = planted()
    with pytest.raises(ff.InputError, match=message):
        ff.audit(**{"scores": s, "X": as_table(X), "A": A, "y": y} | change)


def test_scores_that_rank_backwards_are_refused():
    scores, X, A, y = honest(400)
    auc = ff.evaluate(1 - scores, A, y).auc
    with pytest.raises(ff.InputError, match=f"AUC.*{auc:.3f}.*1 minus"):
        ff.audit(1 - scores, X, A, y)
    assert ff.audit(1 - scores, X, A, y, pos_label=0).evaluation.auc > 0.5


def test_a_few_people_do_not_clear_an_audit():
    s, X, A, y = planted()
    group = np.where(np.arange(N) % 215, A, 2)
    result, without = ff.audit(s, X, group, y, 0.01), ff.audit(s, X, A, y, 0.01)
    assert result.disqualified
    assert without.disqualified
    assert noted(result, "small_groups")[0]["groups"] == ["group 2"]
    assert result.by_group.loc[2, "rows"].tolist() == [14, 14]
    with pytest.raises(ff.InputError, match="min_group_size"):
        ff.audit(s, X, group == 2, y)


def test_a_table_of_counts_is_not_split_into_folds():
    _, X, A, y = honest(8000)
    people = pd.DataFrame({"a": X[:, 0].round(), "b": X[:, 1].round(), "A": A, "y": y})
    table = people.value_counts().reset_index()
    data = table[["a", "b"]], table["A"], table["y"]
    with pytest.raises(ff.InputError, match="counts"):
        ff.audit(expit(table["a"]), *data, sample_weight=table["count"], min_group_size=5)
    with pytest.raises(ff.InputError, match="counts"):
        ff.cross_validate(*data, [0.1], sample_weight=table["count"])
