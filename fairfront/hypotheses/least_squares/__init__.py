"""Classes whose scores are linear in their parameters, under squared loss. All are convex."""
