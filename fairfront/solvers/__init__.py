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

Both programs are stated in ``programs``, and built once with parameters. Our own active-set method
first finds the *working set*, the few limits that bind, and cvxpy solves with those. A ``max_norm``
that binds enters as its tangent plane and curvature. For ``Tabular`` and ``Mixture``, under
``constraints``, or if that answer fails, cvxpy gets the whole program.

For a convex quadratic loss, the point is cvxpy's solution. For a logistic model, cvxpy solves the
program's quadratic model in the last Newton steps.

Either way, the multiplier and prices are that program's duals. The active-set method alone serves
for starts, earlier Newton steps, global bounds and the choice of a radius.

The default solver is Clarabel, after a short try by OSQP on a whole program of over 100 dense
columns. Every answer is checked for feasibility to 1e-7, and for optimality as far as it is not
taken on trust. One that fails is solved again by Clarabel, without your ``solver_options``. A point
that still fails is left out, and notes report both. If ``solver_options`` sets a tolerance above
1e-7, Clarabel solves again whatever is taken on trust. Reported figures always come from the
model's real scores. Under squared loss, the known curvature bends each line of the floor upwards,
so fewer points are needed.
"""
