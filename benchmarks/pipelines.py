"""A raw table of orders, and what people run on such a table today: each job's estimator behind an encoder."""

import numpy as np

SWEEP = range(1, 21)
CLASSES = 4
TEXT = {
    "region": ["north", "south", "east", "west", "overseas"],
    "channel": ["web", "shop", "phone"],
    "plan": [f"plan {letter}" for letter in "ABCDEFG"],
}
NUMBERS = ["member", "items", "discount", "price", "weight", "rating"]


def orders(n, seed=0):
    """Nine columns that follow two hidden traits: text, a flag, a count, zeros, skewed amounts; 3% missing in three."""
    import pandas as pd

    rng, fixed = np.random.default_rng(seed), np.random.default_rng(7)
    traits = (1.2 * fixed.normal(size=(5, 2)))[rng.integers(5, size=n)] + rng.normal(size=(n, 2))
    z = iter(fixed.normal(size=(9, 2)) @ traits.T / 2.5 + rng.normal(size=(9, n)) / 2)
    columns = {
        name: pd.Series(levels).take(np.searchsorted(np.linspace(-1, 1, len(levels) - 1), next(z))).array
        for name, levels in TEXT.items()
    }
    table = pd.DataFrame(columns).assign(
        member=next(z) > 0.3,
        items=1 + rng.poisson(np.exp(next(z) + 1)),
        discount=np.maximum(8 * next(z), 0).round(2),
        price=np.exp(4 + next(z)).round(2),
        weight=np.exp(next(z) / 2).round(3),
        rating=50 + 12 * next(z),
    )
    for name in ("channel", "weight", "rating"):
        table[name] = table[name].mask(rng.random(n) < 0.03)
    return table


def as_codes(table):
    """The table as an array of floats."""
    codes = {name: table[name].map(dict(zip(levels, range(len(levels)), strict=True))) for name, levels in TEXT.items()}
    return table.assign(**codes).to_numpy(dtype=float)


def encoder(fill=True):
    from sklearn import compose, impute, pipeline, preprocessing

    dummies = preprocessing.OneHotEncoder(sparse_output=False, handle_unknown="ignore")
    numbers = pipeline.make_pipeline(preprocessing.StandardScaler(), *[impute.SimpleImputer()] * fill)
    return compose.make_column_transformer((dummies, list(TEXT)), (numbers, NUMBERS))


class Swept:
    """scikit-learn's Gaussian mixture, with the number of components that BIC prefers."""

    def fit(self, table):
        from sklearn.mixture import GaussianMixture

        self.encoder = encoder()
        X = self.encoder.fit_transform(table)
        self.best = min((GaussianMixture(count, random_state=0).fit(X) for count in SWEEP), key=lambda m: m.bic(X))
        return self

    def score_samples(self, table):
        return self.best.score_samples(self.encoder.transform(table))

    def sample(self, n):
        import pandas as pd

        (_, dummies, _), (_, numbers, _) = self.encoder.transformers_[:2]
        X = self.best.sample(n)[0]
        text, values = dummies.inverse_transform(X[:, : -len(NUMBERS)]), X[:, -len(NUMBERS) :]
        columns = [*text.T, *numbers[0].inverse_transform(values).T]
        return pd.DataFrame(dict(zip([*TEXT, *NUMBERS], columns, strict=True)))


class Classes:
    """StepMix's latent classes, which take missing cells as they are."""

    def fit(self, table):
        import pandas as pd
        from stepmix.stepmix import StepMix
        from stepmix.utils import get_mixed_descriptor

        kinds = {"categorical_nan": list(TEXT), "binary": NUMBERS[:1], "continuous_nan": NUMBERS[1:]}
        X, measurement = get_mixed_descriptor(pd.DataFrame(as_codes(table), columns=table.columns), **kinds)
        self.mixture = StepMix(CLASSES, measurement=measurement, progress_bar=0, verbose=0, random_state=0)
        self.mixture.fit(X.to_numpy())
        return self

    def predict(self, table):
        return self.mixture.predict(as_codes(table))


def forest():
    from sklearn.ensemble import IsolationForest
    from sklearn.pipeline import make_pipeline

    return make_pipeline(encoder(), IsolationForest(random_state=0))


def chained_regressions():
    """It fills only the numbers: a missing cell in text becomes a level."""
    import sklearn.experimental.enable_iterative_imputer  # noqa: F401
    from sklearn.impute import IterativeImputer
    from sklearn.pipeline import make_pipeline

    return make_pipeline(encoder(fill=False), IterativeImputer(skip_complete=True, random_state=0))
