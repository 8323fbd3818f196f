"""The peers of adaptive mode, untuned. Each returns a posterior per event, from the labels that
were known `delay` events before it. `labels` are class indices."""

import numpy as np
import polars as pl

RETRAINING_GROWTH = 1.15
FIRST_TRAINING_SIZE = 20


def score_lightgbm(X, labels, kinds, delay):
    """It is retrained from scratch whenever the number of labels has grown by 15%."""
    from lightgbm import LGBMClassifier

    frame = X.to_pandas().astype({name: "category" for name in kinds if kinds[name] != "gaussian"})
    frame.columns = range(len(kinds))
    class_count, label_count = labels.max() + 1, FIRST_TRAINING_SIZE
    posteriors = np.full((len(labels), class_count), 1e-3 / class_count)
    while label_count + delay < len(labels):
        model = LGBMClassifier(reg_lambda=1, min_child_samples=10, n_jobs=1, verbose=-1)
        model.fit(frame[:label_count], labels[:label_count])
        next_count = int(label_count * RETRAINING_GROWTH) + 1
        rows = slice(label_count + delay, next_count + delay)
        posteriors[rows, model.classes_] += model.predict_proba(frame[rows])[:, : model.n_classes_]
        label_count = next_count
    return posteriors / posteriors.sum(axis=1, keepdims=True)


def score_vowpal_wabbit(X, labels, kinds, delay):
    """Numbers are standardized with the whole stream's mean and deviation, which favours it."""
    model, examples = create_vowpal_wabbit(labels.max() + 1), format_examples(X, kinds)
    posteriors = []
    for row, example in enumerate(examples):
        posteriors.append(model.predict(example))
        if row >= delay:
            model.learn(f"{labels[row - delay] + 1} {examples[row - delay]}")
    return np.array(posteriors)


def create_vowpal_wabbit(class_count, *arguments):
    """One-against-all logistic regression on all pairs of features."""
    from vowpalwabbit import Workspace

    options = f"--oaa {class_count} --loss_function logistic --probabilities -q :: -b 22 --quiet"
    return Workspace(arg_list=[*options.split(), *map(str, arguments)])


def format_examples(X, kinds):
    """Returns each row in Vowpal Wabbit's text format, without its label."""
    fields = []
    for index, (name, kind) in enumerate(kinds.items()):
        column = pl.col(name)
        if kind == "gaussian":
            standardized = ((column - column.mean()) / column.std()).fill_nan(0).round(5)
            fields.append(pl.format(f"f{index}:{{}}", standardized))
        else:
            fields.append(pl.format(f"f{index}_{{}}", column.str.replace_all(r"\W", "_")))
    examples = pl.concat_str(pl.lit("|a"), *fields, separator=" ", ignore_nulls=True)
    return X.select(examples).to_series().to_list()
