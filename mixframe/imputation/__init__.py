"""Values for missing cells."""
