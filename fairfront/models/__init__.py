"""The hypothesis classes. Each is a feature map, an oracle and a model: see docs/architecture.md.

This is the only list of the built-in classes. It names modules, so that none loads until used.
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
