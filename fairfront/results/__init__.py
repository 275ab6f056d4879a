"""What users get back, with summaries, tables and plots."""
