"""What a user of river or scikit-learn would write for each workload.

Neither library mixes kinds, so a mixed model sums the log-likelihoods of one model per kind.
Neither has decay, so the peer of forgetting is the plain model, which does less work. river has
no bins, so it uses Gaussians for binned features.
"""

import math

import numpy as np

HASHED_FEATURE_COUNT = 2**16  # The default of 2**20 makes every `partial_fit` several times slower.


def create_river_models(workload):
    """Returns the models of the numbers, the categories and the text, or None for each absent."""
    from river import naive_bayes

    text_model_class = getattr(naive_bayes, f"{workload.text_kind.title()}NB")
    return (
        naive_bayes.GaussianNB() if workload.number_count else None,
        naive_bayes.CategoricalNB() if workload.category_count else None,
        text_model_class() if workload.word_count else None,
    )


def create_river_model(workload):
    """Returns a model for `predict_proba_one` and `learn_one`."""
    from river import compose, feature_extraction, forest

    if workload.is_adaptive:
        return forest.ARFClassifier(seed=1)
    number_model, category_model, text_model = models = create_river_models(workload)
    bag_of_words = feature_extraction.BagOfWords("text")
    if None not in models:
        return RiverMixedModel(workload, models, bag_of_words)
    if text_model is not None:
        return compose.Pipeline(bag_of_words, text_model)
    return category_model if number_model is None else number_model


class RiverMixedModel:
    def __init__(self, workload, models, bag_of_words):
        self._models, self._bag_of_words = models, bag_of_words
        self._name_groups = (workload.number_names, workload.category_names)

    def _split_event(self, x):
        groups = [{name: x[name] for name in names} for names in self._name_groups]
        return zip(self._models, [*groups, self._bag_of_words.transform_one(x)], strict=True)

    def learn_one(self, x, y):
        for model, features in self._split_event(x):
            model.learn_one(features, y)

    def predict_proba_one(self, x):
        scores, get_prior = {}, self._models[0].p_class
        for model, features in self._split_event(x):
            for c, score in model.joint_log_likelihood(features).items():
                scores[c] = score + (scores[c] - math.log(get_prior(c)) if c in scores else 0)
        max_score = max(scores.values(), default=0)
        total = sum(math.exp(score - max_score) for score in scores.values())
        return {c: math.exp(score - max_score) / total for c, score in scores.items()}


class BatchLearner:
    """Scores a whole batch, and only then learns it. Subclasses have one model per kind."""

    def __init__(self, workload):
        self.workload, self.is_fitted, self._delayed_batch = workload, False, None
        self._class_counts = np.zeros(workload.class_count)

    def predict_proba(self, inputs):
        class_count = self.workload.class_count
        if not self.is_fitted:
            return np.full((np.shape(inputs[0])[0], class_count), 1 / class_count)
        scores, *other_scores = self.compute_log_likelihoods(inputs)
        for more_scores in other_scores:  # Each includes the prior.
            scores = scores + more_scores - np.log(np.maximum(self._class_counts, 1))
        weights = np.exp(scores - scores.max(axis=1, keepdims=True))
        return weights / weights.sum(axis=1, keepdims=True)

    def learn_batch(self, inputs, labels):
        self.fit_models(inputs, labels)
        self._class_counts += np.bincount(labels, minlength=self.workload.class_count)
        self.is_fitted = True

    def test_then_train(self, columns):
        """With late labels, each batch is learned one call later."""
        inputs = self.transform_columns(columns)
        posteriors, batch = self.predict_proba(inputs), (inputs, columns.labels)
        if self.workload.has_late_labels:
            batch, self._delayed_batch = self._delayed_batch, batch
        if batch:
            self.learn_batch(*batch)
        return posteriors


class SklearnLearner(BatchLearner):
    def __init__(self, workload):
        from sklearn import feature_extraction, naive_bayes, preprocessing

        super().__init__(workload)
        self._models, self._classes = [], np.arange(workload.class_count)
        self._discretizer = preprocessing.KBinsDiscretizer(16, encode="ordinal")
        self._vectorizer = feature_extraction.text.HashingVectorizer(
            n_features=HASHED_FEATURE_COUNT, alternate_sign=False, norm=None
        )
        if workload.number_kind == "binned":
            self._models.append(naive_bayes.CategoricalNB(min_categories=16))
        elif workload.number_count:
            self._models.append(naive_bayes.GaussianNB())
        if workload.category_count:
            self._models.append(naive_bayes.CategoricalNB(min_categories=workload.cardinality))
        if workload.word_count:
            self._models.append(getattr(naive_bayes, f"{workload.text_kind.title()}NB")())

    def transform_columns(self, columns):
        numbers = columns.numbers
        if self.workload.number_kind == "binned":
            if not self.is_fitted:
                self._discretizer.fit(numbers)
            numbers = self._discretizer.transform(numbers)
        counts = columns.texts and self._vectorizer.transform(columns.texts)
        return [X for X in (numbers, columns.category_codes, counts) if X is not None]

    def compute_log_likelihoods(self, inputs):
        pairs = zip(self._models, inputs, strict=True)
        return [model.predict_joint_log_proba(X) for model, X in pairs]

    def fit_models(self, inputs, labels):
        for model, X in zip(self._models, inputs, strict=True):
            model.partial_fit(X, labels, classes=self._classes)


class RiverLearner(BatchLearner):
    """Uses `joint_log_likelihood_many` and `learn_many`, on pandas tables."""

    def __init__(self, workload):
        import pandas
        from river import feature_extraction

        super().__init__(workload)
        self._pandas, self._bag_of_words = pandas, feature_extraction.BagOfWords()
        self._class_names = np.array(workload.class_names)  # Its text models need string labels.
        self._models = [model for model in create_river_models(workload) if model is not None]

    def transform_columns(self, columns):
        arrays = (columns.numbers, columns.category_codes)
        inputs = [self._pandas.DataFrame(array) for array in arrays if array is not None]
        if columns.texts:
            inputs.append(self._bag_of_words.transform_many(self._pandas.Series(columns.texts)))
        return inputs

    def compute_log_likelihoods(self, inputs):
        return [
            model.joint_log_likelihood_many(X)
            .reindex(columns=self._class_names, fill_value=-np.inf)
            .to_numpy(float)
            for model, X in zip(self._models, inputs, strict=True)
        ]

    def fit_models(self, inputs, labels):
        for model, X in zip(self._models, inputs, strict=True):
            model.learn_many(X, self._pandas.Series(self._class_names[labels]))


class RiverForestLearner:
    """`ARFClassifier` has no `learn_many`."""

    def __init__(self, workload):
        self._model, self._classes = create_river_model(workload), range(workload.class_count)

    def test_then_train(self, columns):
        posteriors = []
        for numbers, label in zip(columns.numbers.tolist(), columns.labels.tolist(), strict=True):
            posterior = self._model.predict_proba_one(x := dict(enumerate(numbers)))
            posteriors.append([posterior.get(c, 0.0) for c in self._classes])
            self._model.learn_one(x, label)
        return np.array(posteriors)


def create_river_learner(workload):
    return (RiverForestLearner if workload.is_adaptive else RiverLearner)(workload)


BATCH_LEARNERS = {"sklearn": SklearnLearner, "river": create_river_learner}
