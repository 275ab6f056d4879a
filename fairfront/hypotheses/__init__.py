"""The hypothesis classes. Each is a feature map, an oracle and a model: see docs/architecture.md.

This is the only list of what is built in. It names modules, so that nothing loads until it is used.
"""

# By the name that users type. The first is the command line's default.
CLASSES = {
    "logistic": "logistic.hypothesis",
    "linear": "least_squares.linear",
    "boosted": "boosted.hypothesis",
    "around": "around.hypothesis",
    "scorecard": "scorecard.hypothesis",
    "tabular": "least_squares.tabular",
    "mixture": "least_squares.mixture",
}
# Models and feature maps, by the kind in their record. Their modules import no solver.
RECORDS = {
    "columns": "features",
    "linear": "models",
    "cells": "least_squares.table",
    "table": "least_squares.table",
    "bins": "scorecard.bins",
    "correction": "correction.model",
    "priced_rule": "decisions.rules",
    "cutoff_rule": "decisions.rules",
    "learnt_chances": "decisions.learnt",
    "given_chances": "decisions.given_score",
    "boosted": "boosted.features",
    "boosted_model": "boosted.features",
    "around": "around.features",
    "around_model": "around.features",
}
