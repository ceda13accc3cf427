"""A scikit-learn forest that says which iris a row of four measurements is."""

from typing import Any

from sklearn.datasets import load_iris
from sklearn.ensemble import RandomForestClassifier

FOREST = RandomForestClassifier(random_state=0).fit(*load_iris(return_X_y=True))


def predict(rows: list[list[float]]) -> Any:
    return FOREST.predict(rows).tolist()
