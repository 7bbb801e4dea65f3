"""Refusals name the right table, column and setting."""

import numpy as np
import pytest

import mixframe as mf
from support import blobs


def test_a_refusal_counts_the_columns_that_are_left_out():
    X, bad = blobs(d=3), blobs(d=3)
    bad[3, 2] = np.inf
    mixture = mf.Mixture("gaussian", 1, types={0: None})
    for call in (mixture.fit(X).score_samples, mixture.model_.impute, mixture.fit):
        with pytest.raises(ValueError, match="row 3, column 2"):
            call(bad)


def test_a_refusal_names_the_table_that_has_the_bad_cell():
    X, bad = blobs(), blobs()
    bad[3, 1] = np.inf
    with pytest.raises(ValueError, match=r"^held_out has an infinite value"):
        mf.compare(X, X, bad)
    with pytest.raises(ValueError, match=r"^copy has"):
        mf.compare(X, None, X)


def test_one_name_may_stand_for_a_list_of_one():
    assert mf.Model.build("gaussian", [1], columns="mass", means=[[0]], covariances=[[[1]]]).columns == ("mass",)


def test_a_setting_that_is_no_plugin_has_no_options():
    with pytest.raises(ValueError, match="Invalid parameter: covariance_type"):
        mf.GaussianMixture().set_params(covariance_type__x=1)
