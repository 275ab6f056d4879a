"""The hypothesis classes. Each is a feature map, an oracle and a model: see docs/architecture.md.

This is the only list of what is built in. It names modules, so that nothing loads until it is used.
"""

# By the name that users type. The first is the command line's default.
CLASSES = {
    "logistic": "models.logistic",
    "linear": "models.least_squares",
    "boosted": "models.boosted",
    "around": "models.around",
    "scorecard": "models.scorecard",
    "tabular": "models.tabular",
    "mixture": "models.least_squares",
}
# Models and feature maps, by the kind in their record. Their modules import no solver.
RECORDS = {
    "columns": "models.features",
    "linear": "models.fitted",
    "cells": "models.tabular_model",
    "table": "models.tabular_model",
    "bins": "models.scorecard_model",
    "correction": "evaluation.correction_model",
    "priced_rule": "policy.rule",
    "cutoff_rule": "policy.rule",
    "learnt_chances": "policy.rule",
    "given_chances": "policy.rule",
    "boosted": "models.boosted_model",
    "boosted_model": "models.boosted_model",
    "around": "models.around_model",
    "around_model": "models.around_model",
}
