"""Write inst/extdata/iris_forest.onnx, and the tests' tabular models with the answers of others.

It needs scikit-learn, pandas, skl2onnx, LightGBM, XGBoost, onnxmltools and onnxruntime.
"""

import json
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxmltools
import onnxruntime
import pandas as pd
from lightgbm import LGBMClassifier, LGBMRegressor
from onnxmltools.convert.common.data_types import FloatTensorType as BoosterInput
from skl2onnx import convert_sklearn
from skl2onnx.common.data_types import FloatTensorType, Int64TensorType, StringTensorType
from sklearn.compose import make_column_transformer
from sklearn.datasets import load_iris
from sklearn.ensemble import RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from xgboost import XGBClassifier, XGBRegressor

ROOT = Path(__file__).parents[1]
FIXTURES = ROOT / "tests" / "testthat" / "fixtures" / "tabular"
MEASURES = ["body.mass", "2nd", "depth"]
TESTED_ROWS = 30


def write_iris() -> None:
    iris = load_iris()
    names = ["Sepal.Length", "Sepal.Width", "Petal.Length", "Petal.Width"]
    prepare = make_column_transformer((SimpleImputer(strategy="median"), names))
    pipeline = make_pipeline(prepare, RandomForestClassifier(20, max_depth=4, random_state=0))
    pipeline.fit(pd.DataFrame(iris.data, columns=names), iris.target_names[iris.target])
    inputs = [(name, FloatTensorType([None, 1])) for name in names]
    model = convert_sklearn(pipeline, "iris_forest", inputs, target_opset=18)
    onnx.save(model, ROOT / "inst" / "extdata" / "iris_forest.onnx")


def made_up_table(rows: int) -> pd.DataFrame:
    random = np.random.default_rng(0)
    table = pd.DataFrame(random.normal(size=(rows, 3)).round(2).astype(np.float32), columns=MEASURES)
    table["island"] = random.choice(["Dream", "Île d'Or", "007", ""], rows).astype(object)
    table["year"] = random.integers(2007, 2010, rows)
    table["score"] = table["body.mass"] - table["2nd"] / 2 + (table["island"] == "") + (table["year"] == 2008)
    table["species"] = np.array(["Gentoo", "Adélie", "Chin strap"])[np.digitize(table["score"], [0, 1])]
    table.loc[random.random(rows) < 0.15, "body.mass"] = np.nan
    return table


def write(name: str, fitted: Any, model: onnx.ModelProto, data: Any) -> dict[str, Any]:
    """Saves the model, and gives the library's own answers and onnxruntime's."""
    model.graph.name = name
    onnx.save(model, FIXTURES / f"{name}.onnx")
    session = onnxruntime.InferenceSession(model.SerializeToString())
    names, data = [port.name for port in session.get_inputs()], data[:TESTED_ROWS]
    columns = [data] if isinstance(data, np.ndarray) else [data[[column]].to_numpy() for column in data]
    outputs = session.run(None, dict(zip(names, columns, strict=True)))
    own = [fitted.predict(data)] + ([fitted.predict_proba(data)] if hasattr(fitted, "predict_proba") else [])
    plain = [pd.DataFrame(output).to_numpy() if isinstance(output, list) else output for output in outputs]
    return {"own": [part.tolist() for part in own], "onnxruntime": [part.tolist() for part in plain]}


def write_pipelines(table: pd.DataFrame) -> dict[str, Any]:
    data = table[[*MEASURES, "island", "year"]]
    inputs = [(name, FloatTensorType([None, 1])) for name in MEASURES]
    inputs += [("island", StringTensorType([None, 1])), ("year", Int64TensorType([None, 1]))]
    answers = {}
    for name, estimator, target, options in [
        ("forest", RandomForestClassifier(8, max_depth=4, random_state=0), "species", None),
        ("logistic", LogisticRegression(), "species", {"zipmap": False}),
        ("perceptron", MLPClassifier(4, solver="lbfgs", alpha=1, max_iter=2000, random_state=0), "species", None),
        ("two_targets", Ridge(), ["score", "depth"], None),
    ]:
        prepare = make_column_transformer(
            (make_pipeline(SimpleImputer(), StandardScaler()), MEASURES),
            (OneHotEncoder(handle_unknown="ignore"), ["island"]),
            (OneHotEncoder(handle_unknown="ignore"), ["year"]),
        )
        fitted = make_pipeline(prepare, estimator).fit(data, table[target])
        model = convert_sklearn(fitted, name, inputs, target_opset=18, options=options)
        answers[name] = write(name, fitted, model, data)
    return answers


def write_boosters(table: pd.DataFrame) -> dict[str, Any]:
    data, inputs = table[MEASURES].to_numpy(), [("input", BoosterInput([None, 3]))]
    three, two = np.digitize(table["score"], [0, 1]), (table["score"] > 0.5).astype(int)
    size: dict[str, Any] = {"n_estimators": 5, "max_depth": 3, "n_jobs": 1}
    answers = {}
    for name, estimator, target in [
        ("lightgbm_binary", LGBMClassifier(verbose=-1, **size), two),
        ("lightgbm_classes", LGBMClassifier(verbose=-1, **size), table["species"]),
        ("lightgbm_numeric", LGBMRegressor(verbose=-1, **size), table["score"]),
        ("xgboost_binary", XGBClassifier(**size), two),
        ("xgboost_classes", XGBClassifier(base_score=0.5, **size), three),
        ("xgboost_numeric", XGBRegressor(**size), table["score"]),
    ]:
        convert = onnxmltools.convert_lightgbm if name.startswith("lightgbm") else onnxmltools.convert_xgboost
        fitted = estimator.fit(data, target)
        answers[name] = write(name, fitted, convert(fitted, initial_types=inputs), data)
    return answers


def main() -> None:
    write_iris()
    FIXTURES.mkdir(parents=True, exist_ok=True)
    table = made_up_table(400)
    table[[*MEASURES, "island", "year"]][:TESTED_ROWS].to_csv(FIXTURES / "rows.csv", index=False)
    (FIXTURES / "answers.json").write_text(json.dumps(write_pipelines(table) | write_boosters(table)) + "\n")


if __name__ == "__main__":
    main()
