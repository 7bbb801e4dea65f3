"""The protocol of a distribution, and the mixtures, transformed ones and stacks that implement it."""
