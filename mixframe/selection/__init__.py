"""Choosing among many fits: by an information criterion, or by stacking them on held-out rows."""
