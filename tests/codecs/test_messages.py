"""What each kind of message decodes to, and what each posterior is written as."""

import json
import math
import random
import uuid

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stream_nb import NaiveBayes
from stream_nb.codecs.json.decoder import JsonDecoder
from stream_nb.codecs.json.encoder import OutputEncoder
from stream_nb.codecs.json.parsing import MAX_MESSAGE_BYTES
from stream_nb.model import FeatureSchema
from stream_nb.pipeline import Pipeline
from stream_nb.records import BinaryColumn
from stream_nb.settings import EventSettings

VALID = b'{"id": "good", "x": 1.5, "y": "a"}'
FRAME = b"\0\0\0\0\x07"


def create_decoder(features, prepare=None, **fields):
    model = NaiveBayes(features)
    names = EventSettings(**{"label": "y", "id": "id", **fields})
    return model, JsonDecoder(names, model.learner.schema, prepare)


def process(messages, features=None, **fields):
    model, decoder = create_decoder(features or {"x": "gaussian"}, **fields)
    result = Pipeline(model.learner).process(decoder.decode(BinaryColumn.from_list(messages)))
    encoded = OutputEncoder(["row"], model.kinds).encode(
        result.events, result.predictions, result.rows
    )
    return model, result, list(map(json.loads, encoded))


@pytest.mark.parametrize(
    ("message", "code", "expected_text"),
    [
        (b"", "bad_json", "empty"),
        (b"null", "not_an_object", "None"),
        (b"[1]", "not_an_object", "[1]"),
        (b"42", "not_an_object", "42"),
        (b'{"x": 1', "bad_json", "not valid JSON"),
        (b'{"x": 1}{"x": 2}', "bad_json", "Extra data"),
        (b'{"x": 1}\n{"x": 2}', "bad_json", "Extra data"),
        (b"\xff\xfe", "bad_encoding", "UTF-8"),
        (b'{"x": 1, "ignored": "\xff"}', "bad_encoding", "UTF-8"),
        (b'{"x": 1, "y": "\\ud800"}', "bad_encoding", "UTF-8"),
        (b"[" * 10_000, "bad_json", "nested"),
        (b'{"x": 1, "z": ' + b"[" * 10_000 + b"]" * 10_000 + b"}", "bad_json", "nested"),
        (b'{"x": 1, "z": ' + b"[" * 100 + b"]" * 100 + b"}", "bad_json", "nested over 100"),
        (b'{"x": ' + b"[" * 101 + b"]" * 101 + b"}", "bad_json", "nested over 100"),
        (b'{"z": %s}' % (b"1" * 5_000), "bad_json", "not valid JSON"),
        (FRAME + b"\x02\x10abc", "not_json", "Avro or Protobuf"),
        (b'{"X": 1, "y": "a"}', "no_features", "expected 'x', found 'X', 'y'"),
        (b"{}", "no_features", "found none"),
        (b'{"x": "high", "y": "a"}', "not_a_number", "'high'"),
        (b'{"x": [1], "y": "a"}', "not_a_number", "[1]"),
        (b'{"x": Infinity}', "out_of_range", "inf"),
        (b'{"x": 1e999}', "out_of_range", "inf"),
        (b'{"x": 1e200, "y": "a"}', "out_of_range", "1e+200"),
        (b'{"x": 1, "y": ["a"]}', "bad_label", "one value"),
        (b'{"x": 1, "y": "%s"}' % (b"a" * 300), "bad_label", "characters"),
        (b'{"x": 1, "id": "%s"}' % (b"a" * 5_000), "too_large", "id"),
        (b'{"x": 1, "z": "%s"}' % (b"a" * MAX_MESSAGE_BYTES), "too_large", "limit"),
    ],
    ids=lambda value: repr(value[:24]),
)
def test_an_invalid_message_is_one_reject_and_affects_no_other(message, code, expected_text):
    model, result, outputs = process([VALID, message, VALID])
    assert {row: error.reason for row, error in result.rejects.items()} == {1: code}
    assert expected_text in str(result.rejects[1])
    assert [(output["id"], output["row"]) for output in outputs] == [("good", 0), ("good", 2)]
    assert (model.class_counts, model.describe("x").overall_mean) == ({"a": 2}, 1.5)


def test_no_depth_of_nesting_in_a_feature_is_a_crash():
    nests = [b"[" * depth + b"]" * depth for depth in range(100, 1_100, 3)]
    for kind in ("categorical", "multinomial"):
        result = process([b'{"x": %s}' % nest for nest in nests], {"x": kind})[1]
        assert len(result.rejects) == len(nests)


def test_feature_code_that_returns_none_skips_the_event():
    model, result, outputs = process([VALID], prepare=lambda event: None)
    assert (model.learned, result.rejects, outputs) == (0, {}, [])


class FailingValue:
    def __str__(self):
        raise RuntimeError("secret")

    __float__ = __repr__ = __str__


class FailingMapping(dict):
    def __contains__(self, key):
        raise RuntimeError("secret")


@pytest.mark.parametrize("field", ["id", "x", "c", "t", "y", "w"])
@pytest.mark.parametrize(
    "value",
    [
        np.int64(7),
        np.float32(0.5),
        np.str_("a"),
        np.arange(2),
        10**5000,
        1j,
        b"\xff",
        "\ud800",
        {1: {2}},
        [FailingValue()],
        FailingValue(),
        uuid.UUID(int=1),
        np.datetime64("2026-01-01"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_any_value_from_feature_code_gives_an_output_or_a_reject(field, value):
    def prepare(event):
        return event | {"c": "a", "t": "text", field: value} if event["id"] == 1 else event

    features = {"x": "gaussian", "c": "categorical", "t": "multinomial"}
    messages = [VALID, b'{"id": 1, "x": 2, "y": "b"}', VALID]
    _, result, outputs = process(messages, features, prepare=prepare, weight="w")
    assert sorted([*result.rejects, *(output["row"] for output in outputs)]) == [0, 1, 2]
    assert result.rejects.keys() <= {1}


def test_a_numpy_id_is_written_as_a_number():
    assert process([VALID], prepare=lambda event: event | {"id": np.int64(7)})[2][0]["id"] == 7


@pytest.mark.parametrize("returned", [3, [1], FailingMapping(), FailingValue()], ids=type)
def test_feature_code_that_returns_no_event_is_a_reject(returned):
    (error,) = process([VALID], prepare=lambda event: returned)[1].rejects.values()
    assert error.reason == "feature_code"
    assert "secret" not in error.summary


def test_half_an_object_in_each_of_two_messages_is_two_rejects():
    assert list(process([b'{"x": 1,', b'"y": "a"}', VALID])[1].rejects) == [0, 1]


@pytest.mark.parametrize("first", [True, False])
@pytest.mark.parametrize(
    ("message", "number"),
    [
        (b'{"x": NaN}', math.nan),
        (b'{"x": null}', math.nan),
        (b'{"x": "NA"}', math.nan),
        (b'{"x": "12.5"}', 12.5),
        (b'{\n  "x": 3\n}\n', 3),
        (b'\xef\xbb\xbf{"x": 3}', 3),
        (FRAME + b'{"x": 4}', 4),
        (b"\1" + bytes(range(240, 256)) + b'{"x": 4}', 4),
        (b'{"x": "5", "z": ' + b"[" * 99 + b"]" * 99 + b"}", 5),
        (b'{"x": "6", "z": "\\"' + b"[" * 200 + b'"}', 6),
    ],
)
def test_unusual_valid_messages_are_decoded(message, number, first):
    _, decoder = create_decoder({"x": "gaussian"})
    events = decoder.decode(BinaryColumn.from_list([message, VALID] if first else [VALID, message]))
    assert not events.errors
    np.testing.assert_equal(events.numbers[:, 0], [number, 1.5] if first else [1.5, number])


def test_a_dotted_name_is_a_literal_key_before_it_is_a_path():
    _, decoder = create_decoder({"payload.after.amount": "gaussian"}, label="payload.after.y")
    cases = [
        ({"payload": {"before": None, "after": {"amount": 1, "y": "a"}}}, 1),
        ({"payload.after.amount": 2}, 2),
        ({"payload": {"after.amount": 3}}, 3),
        ({"payload.after.amount": 4, "payload": {"after": {"amount": 5}}}, 4),
        ({"payload.after.amount": None, "payload": {"after": {"amount": 5}}}, math.nan),
    ]
    for _ in range(3):  # Each typed decoder gets to run first.
        events = decoder.decode(
            BinaryColumn.from_list([json.dumps(event).encode() for event, _ in cases])
        )
        assert not events.errors
        np.testing.assert_equal(events.numbers[:, 0], [number for _, number in cases])
        assert events.labels.codes.tolist() == [0, -1, -1, -1, -1]


def test_classes_and_categories_match_by_key():
    values = [1, 1.0, "1", True, "TRUE", "007", 7]
    messages = [json.dumps({"c": value, "y": value}).encode() for value in values]
    model, _, outputs = process(messages, {"c": "categorical"})
    assert [output["label"] for output in outputs] == ["1", "1", "1", "true", "true", "007", "7"]
    assert model.describe("c").values == ["1", "true", "007", "7"]


def test_a_weight_is_one_unless_given():
    tails = [b'"w": 3', b'"w": null', b'"z": 0', b'"w": NaN', b'"w": -1', b'"w": "much"']
    model, result, _ = process([b'{"x": 1, "y": "a", %s}' % tail for tail in tails], weight="w")
    assert (model.class_counts, sorted(result.rejects)) == ({"a": 5}, [3, 4, 5])


@pytest.mark.parametrize("name", ["<img src=x onerror=alert(1)>", 'a"b', "id", "=1+1", "\\\n"])
def test_any_name_stays_text(name):
    events = [{f"{name}!": n, "y": label} for n, label in enumerate([name, "other"] * 10)]
    *_, outputs = process(
        [json.dumps(event).encode() for event in events], {f"{name}!": "gaussian"}
    )
    assert [list(output["posterior"]) for output in outputs] == [
        [],
        [name],
        *[[name, "other"]] * 18,
    ]


values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from("bc"), inner),
    max_leaves=3,
)
keys = st.sampled_from(["x", "a", "a.b", "a.c", "t", "y", "id"])


@settings(derandomize=True, deadline=None, max_examples=150)
@given(st.lists(st.dictionaries(keys, values), max_size=6))
def test_the_fast_path_equals_the_slow_path(events):
    features = {"x": "gaussian", "a.b": "gaussian", "a.c": "categorical", "t": "multinomial"}
    messages = [json.dumps(event).encode() for event in events]
    _, fast, fast_outputs = process(messages, features)
    _, slow, slow_outputs = process(messages, features, prepare=lambda event: event)
    assert fast.rejects.keys() == slow.rejects.keys()
    assert fast_outputs == slow_outputs


FUZZ_FEATURES = {
    "x": "gaussian",
    "a.b": "gaussian",
    "a.é": "categorical",
    "t": "multinomial",
    "c": "categorical",
}
FUZZ_SEEDS = [
    {"id": "p\n1", "x": -1.25e-3, "a": {"b": 12345678901234568, "é": "naïve 😀"}, "y": "é", "w": 2},
    {
        "id": 7,
        "x": "12.5",
        "t": "Déjà vu, déjà-vu \\ again",
        "c": 12.50,
        "y": 1.0,
        "z": [[], {}, [None]],
    },
    {"t": {"one": 1, "två": 2.5}, "c": True, "a.b": None, "y": False, "z": {"x": "not read"}},
    {"t": ["one", "two", "one"], "c": -0.0, "x": 0.1234567890123456789, "a": 5, "y": None},
]


def mutate_message(generator):
    indent, is_ascii = generator.choice([None, None, 1]), generator.random() < 0.5
    message = bytearray(
        json.dumps(generator.choice(FUZZ_SEEDS), indent=indent, ensure_ascii=is_ascii).encode()
    )
    for _ in range(generator.choice([0, 1, 1, 1, 2])):
        position = generator.randrange(len(message))
        replacement = generator.choice(
            [b"", b"\\u0000", *map(bytes, zip(b'{}[]",:\\ 0-9.eEun\0\xc3\xff'))]
        )
        message[position : position + generator.choice([0, 1, 1, 1000])] = replacement
        message = message or bytearray(b" ")
    return bytes(message)


@pytest.mark.bounds
@pytest.mark.parametrize("seed", range(4))
def test_the_compiled_parser_agrees_with_the_general_one_on_mutated_messages(seed):
    generator = random.Random(seed)
    messages = [mutate_message(generator) for _ in range(3_000)]
    options = {"weight": "w", "features": FUZZ_FEATURES}
    compiled_model, compiled, compiled_outputs = process(messages, **options)
    general_model, general, general_outputs = process(messages, prepare=dict, **options)
    assert 300 < len(compiled.rejects) < 2_700
    assert {row: error.reason for row, error in compiled.rejects.items()} == {
        row: error.reason for row, error in general.rejects.items()
    }
    assert compiled_outputs == general_outputs
    for name in ("a.é", "t", "c"):
        assert compiled_model.describe(name).values == general_model.describe(name).values


def test_ordinary_messages_need_no_python_object(monkeypatch):
    monkeypatch.setattr("stream_nb.codecs.objects.ObjectDecoder.decode", None)
    messages = [
        json.dumps(seed, ensure_ascii=is_ascii).encode()
        for seed in FUZZ_SEEDS[:3]
        for is_ascii in (True, False)
    ]
    assert len(process(messages, FUZZ_FEATURES, weight="w")[2]) == len(messages)


def test_a_rejected_message_keeps_no_reference_to_its_batch():
    decoder = JsonDecoder(EventSettings(label="y"), FeatureSchema({"a": "gaussian"}))
    events = decoder.decode(BinaryColumn.from_list([b'{"a": 1', b'{"a": "text"}']))
    frames = [(error.__traceback__, error.__context__) for error in events.errors.values()]
    assert frames == [(None, None)] * 2
