"""Write the tests' scikit-learn text pipelines, with scikit-learn's own answers.

It needs scikit-learn, pandas and skl2onnx.
"""

import json
from pathlib import Path
from typing import Any

import onnx
import pandas as pd
from skl2onnx import convert_sklearn
from skl2onnx.common.data_types import FloatTensorType, StringTensorType
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import MultinomialNB
from sklearn.pipeline import Pipeline, make_pipeline

FIXTURES = Path(__file__).parents[1] / "tests" / "testthat" / "fixtures" / "vectorizers"
TRAINING = {
    "Heavy rain and cold wind all day": "weather",
    "The wind drops, and the day is dry": "weather",
    "Rain, rain and more rain": "weather",
    "Bake the bread in the hot oven": "food",
    "Dry bread and cold soup": "food",
    "More salt in the soup": "food",
    "The train is late all day": "travel",
    "Take the night train north": "travel",
}
TEXTS = ["COLD wind, heavy rain; more rain!", "hot soup and dry bread", "", "?!", "unseen words", "the late train"]


def table(texts: list[str]) -> pd.DataFrame:
    return pd.DataFrame({"text": texts, "size": [len(text) / 10 for text in texts]})


def write(name: str, fitted: Pipeline, inputs: list[Any], data: Any) -> dict[str, Any]:
    onnx.save(convert_sklearn(fitted, name, inputs, target_opset=18), FIXTURES / f"{name}.onnx")
    return {"classes": fitted.predict(data).tolist(), "probabilities": fitted.predict_proba(data).tolist()}


def main() -> None:
    FIXTURES.mkdir(parents=True, exist_ok=True)
    texts = list(TRAINING)
    topics = list(TRAINING.values())
    column = ("text", StringTensorType([None, 1]))
    answers = {}
    for name, vectorizer, classifier, port in [
        ("counts", CountVectorizer(), MultinomialNB(), column),
        ("bigrams", TfidfVectorizer(ngram_range=(1, 2)), LogisticRegression(), column),
        ("vector", TfidfVectorizer(stop_words=["the"]), LogisticRegression(), ("text", StringTensorType([None]))),
    ]:
        answers[name] = write(name, make_pipeline(vectorizer, classifier).fit(texts, topics), [port], TEXTS)
    prepare = make_column_transformer((TfidfVectorizer(), "text"), ("passthrough", ["size"]))
    mixed = make_pipeline(prepare, LogisticRegression()).fit(table(texts), topics)
    answers["mixed"] = write("mixed", mixed, [column, ("size", FloatTensorType([None, 1]))], table(TEXTS))
    (FIXTURES / "answers.json").write_text(json.dumps({"texts": TEXTS, "models": answers}) + "\n")


if __name__ == "__main__":
    main()
