"""The corrections that an audit tries on given scores."""
