"""Tables: what their columns are, reading them, and working through their rows on threads."""
