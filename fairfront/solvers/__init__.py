"""The convex programs, and the running of cvxpy on them.

``L`` is a model's loss. The *means* are its mean scores in each group of each stratum, and the
imbalance ``I`` is the widest gap between two means of one stratum. Read the modules in this order:

- ``target``: which point of the frontier is wanted, and what its duals prove.
- ``programs``: the quadratic programs for least squares and for one Newton step.
- ``active_set``: finds the few limits that bind, which are all that cvxpy then needs.
- ``prices``: what relaxing one limit saves, where the duals are not unique.
- ``restrictions``, ``coefficients``, ``constraint_scaling``: limits on a model's coefficients.
- ``backend``: the calls to cvxpy's solvers, with their settings and retries.

A model has three sets of coefficients, which are linear in one another. ``theta`` is in the
well-conditioned basis of :class:`Basis`, and has one entry for each independent column.
``standard`` is the mean score and the coefficients of the standardised features, on which limits
are stated. ``packed`` multiplies the rows as they are stored, so it is what scores them.
"""
