"""How odd a row is, and which of its cells are to blame."""
