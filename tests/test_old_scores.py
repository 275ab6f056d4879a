"""An audit's alternative reads the old scores as the audit did."""

import re

import numpy as np
import pandas as pd
import pytest

import fairfront as ff


def test_missing_codes_and_the_range_of_points_are_kept(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    sex = rng.integers(0, 2, 1500)
    skill, town = rng.normal(size=1500), sex + rng.normal(0, 0.3, 1500)
    points = (600 + 40 * skill + 60 * town).round()
    y = 1 * (rng.logistic(size=1500) < 2 * skill)
    table = pd.DataFrame({"town": town, "points": points, "sex": sex, "y": y})
    table.loc[:9, "points"] = 0
    table.to_csv("t.csv", index=False)
    flags = "--label y --group sex --score points --calibrate --na points=0 --drop-incomplete"
    run(f"audit t.csv {flags} --out m.json")
    predict = "predict m.json t.csv --score points --out o.csv"
    assert re.search(r"\b10\b.*line 2\b.*'points'", run(predict, 2).err)
    run(f"{predict} --drop-incomplete")
    model, rest = ff.load("m.json"), table[10:]
    expected = model.predict_score(rest, scores=rest.points)
    np.testing.assert_allclose(pd.read_csv("o.csv").score, expected)
    with pytest.raises(ff.InputError, match=r"scores.*missing.*row 0\b.*\b10\b"):
        model.predict_score(table, scores=table.points)
    with pytest.warns(UserWarning, match=r"old score.*range"):
        model.predict_score(rest, scores=rest.points / 1000)
