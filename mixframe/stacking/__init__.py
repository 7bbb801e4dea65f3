"""The best density for a table: an average of mixtures, weighted on held-out rows."""
