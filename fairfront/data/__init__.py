"""The user's tables and groups: validation, encoding, sampling, and passes over the rows."""
