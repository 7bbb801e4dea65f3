"""The model of one column given others, and the chain of those that models a whole row."""
