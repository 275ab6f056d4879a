"""The rule, the bounds between points and the certificate. Numbers in, verdicts out."""
