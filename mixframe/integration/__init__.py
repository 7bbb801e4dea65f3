"""Integrals over one component, and draws from it, when its family has no formula for them."""
