"""What users hold: a distribution behind a schema, its summaries and its file."""
