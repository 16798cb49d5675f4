"""A grid search on the joblib backend that is its argument. The first also starts the workers."""

import sys
import time

import joblib
from sklearn.datasets import load_digits
from sklearn.model_selection import GridSearchCV
from sklearn.svm import SVC
from turns import serve_turns

GRID = {"C": [0.1, 1, 10, 100], "gamma": [1e-4, 1e-3, 1e-2, 1e-1]}
X, y = load_digits(return_X_y=True)


def search(_: float) -> dict[str, object]:
    began_s = time.perf_counter()
    if sys.argv[1] == "roost":
        import roost.joblib  # noqa: F401
    with joblib.parallel_config(backend=sys.argv[1]):
        found = GridSearchCV(SVC(), GRID, n_jobs=-1).fit(X, y)
    scores = found.cv_results_["mean_test_score"].tolist()
    return {"time_s": time.perf_counter() - began_s, "scores": scores}


serve_turns(search=search)
