"""Each hypothesis class: its programs and its fitted model."""
