"""A model that costs almost as much for one row as for many. It says which feature is larger."""

from typing import Any

import numpy
from sklearn.ensemble import RandomForestClassifier

rows = numpy.random.default_rng(0).random((2000, 10))
model = RandomForestClassifier(n_estimators=100, random_state=0).fit(rows, rows[:, 0] > rows[:, 1])


def predict(batch: list[list[float]]) -> Any:
    return model.predict(batch)
