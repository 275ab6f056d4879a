"""The frontier: the rule of disqualification, the search, the certificate and the results."""
