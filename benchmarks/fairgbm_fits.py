"""Fit FairGBM on the arrays in one file, and write its held-out scores to another.

FairGBM needs NumPy 1, so this runs under another interpreter and imports nothing of ours.
"""

import json
import sys

import numpy as np
from fairgbm import FairGBMClassifier

if __name__ == "__main__":
    rows, scores = np.load(sys.argv[1]), []
    for settings in json.loads(sys.argv[3]):
        model = FairGBMClassifier(constraint_type="FNR", n_jobs=1, random_state=0, **settings)
        model.fit(rows["X"], rows["y"], constraint_group=rows["A"])
        scores.append(model.predict_proba(rows["new"])[:, 1])
    np.save(sys.argv[2], scores)
