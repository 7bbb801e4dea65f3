"""Mixtures with covariates, regressions, groups, labels or censoring: how their tables are read."""
