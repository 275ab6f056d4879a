"""Cross-fitted estimates of the label and the group, from ridge and boosted trees.

Each probability is learnt twice, by ridge logistic regression and by LightGBM, in each of five
folds. An estimate of the group from the features is a *proxy*.

- ``crossfit``: what is learnt on the folds, and the note that discloses the proxy.
- ``training``: fitting one probability.
- ``estimates``: the fitted learners, their predictions and their saved record.
- ``forest``: trees as plain arrays.

Scoring needs only NumPy and SciPy, so LightGBM and scikit-learn are imported where they are used.
"""
