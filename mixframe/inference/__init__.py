"""How far a fitted mixture's figures can be trusted."""
