"""Tables: checking them, and working through their rows on threads."""
