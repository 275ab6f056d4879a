"""The only place that calls a solver and reads its status and duals."""
