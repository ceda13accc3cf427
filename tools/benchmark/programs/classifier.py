"""A scikit-learn model, as a line worker and as a WSGI application. A request is a row's number."""

import sys
from collections.abc import Callable
from typing import Any

from sklearn.datasets import make_classification
from sklearn.ensemble import RandomForestClassifier

rows, labels = make_classification(n_samples=2000, random_state=1)
# Without the bootstrap each tree has seen every row, so the right answers are known.
model = RandomForestClassifier(n_estimators=50, bootstrap=False, random_state=1).fit(rows, labels)


def judge(request: str) -> str:
    number = int(request)
    return f"{number} {model.predict([rows[number]])[0] == labels[number]}"


def application(request: dict[str, Any], respond: Callable[..., object]) -> list[bytes]:
    respond("200 OK", [])
    return [judge(request["QUERY_STRING"]).encode()]


if __name__ == "__main__":
    for line in sys.stdin:
        print(judge(line))
