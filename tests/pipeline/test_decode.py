"""JSON records as people send them. The fast reader must never differ from the careful one."""

import json
import random

import msgspec
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from streampca.pipeline import decode
from streampca.pipeline.decode import Decoder
from streampca.pipeline.selection import Selection
from streampca.pipeline.settings import Settings

NAN = np.nan


def encoded(records):
    return [r if r is None or isinstance(r, bytes) else json.dumps(r).encode() for r in records]


def decoder(sample, **settings):
    made = Decoder(Selection(Settings(**settings)))
    made.settle(encoded(sample))
    return made


def outcome(made, records):
    batch = made.decode(encoded(records))
    carried = batch.inputs.carried.take(batch.places).as_json() or [None] * len(batch)
    fields = [item or {} for item in json.loads(msgspec.json.encode(carried))]
    return batch.rows, fields, {reject.place: reject.reason for reject in batch.rejects}


def test_nested_fields_vectors_strings_and_nulls():
    record = {
        "id": 7,
        "a": "1.5",
        "ok": True,
        "m": {"b": 2, "unit": "K", "v": [3, 4]},
        "tags": {"x": ["y"]},
    }
    made = decoder([record])
    assert list(made.selection.names) == ["a", "m.b", "m.v[0]", "m.v[1]"]
    for _ in range(2):  # carefully, and then by the shape learned
        rows, fields, rejects = outcome(made, [record, record | {"a": None, "m": {"v": [None, 9]}}])
        assert_array_equal(rows, [[1.5, 2, 3, 4], [NAN, NAN, NAN, 9]])
        assert fields[0] == {"id": 7, "ok": True, "m.unit": "K", "tags": {"x": ["y"]}}
        assert not rejects


def test_a_name_chooses_all_beneath_it():
    record = {"price": 1, "embedding": [1, 2], "m": {"a": 1, "b": 2}}
    assert list(decoder([record], features=("embedding", "m.b")).selection.names) == [
        "embedding[0]",
        "embedding[1]",
        "m.b",
    ]
    assert list(decoder([record], ignore=("embedding", "m")).selection.names) == ["price"]


def test_arrays_and_one_too_long():
    records = [[1, 2, 3], [1, 2], [4, None], [5, "6"]]
    rows, _, rejects = outcome(decoder(records), records)
    assert_array_equal(rows, [[1, 2], [4, NAN], [5, 6]])
    assert rejects == {0: "it has 3 values and the model has 2 features"}


@pytest.mark.parametrize(
    ("record", "reason"),
    [
        (b"", "not JSON"),
        (b"\xff\xfe{", "not JSON"),
        (b"7", "not a JSON object or array"),
        (b'{"a": 1e999}', "'a': inf is not finite"),
        (b'{"a": 1e200}', "past the largest magnitude"),
        (b'{"a": ' + b"9" * 400 + b"}", "not finite"),
        ({"a": [1]}, "'a': [1] is not a number"),
        ({"v": [1]}, "has 1 values, and the model takes 2"),
        ({"other": "text"}, "no feature is present"),
        (b'{"a": 1, "note": "\\ud800"}', "not valid Unicode"),
        (b'{"a": 1, "v": [1, 2], "note": ' + b"[" * 32 + b"]" * 32 + b"}", "nested more than 32"),
        (b'{"a": 1, "v": [1, 2], "note": ' + b"[" * 10**6, "nested more than 32"),
        ({"a": 1, "k" * 2000: 1}, "path is longer"),
    ],
)
def test_rejects(record, reason):
    good = {"a": 1, "v": [1, 2], "note": [[]]}
    made = decoder([good])
    for _ in range(2):
        rows, _, rejects = outcome(made, [good, record, None, good])
        assert len(rows) == 2
        assert list(rejects) == [1]
        assert reason in rejects[1]


VALUES = [
    1,
    -2.5,
    10**20,
    None,
    "3",
    " 4 ",
    "n/a",
    "NaN",
    "1_0",
    "x",
    "",
    True,
    [],
    [1, 2],
    [1, "2"],
    [1, 2, 3],
]
VALUES += [
    {},
    {"b": 1},
    {"b": "?", "c": "\u00e9\n"},
    {"b": {"z": 1}},
    float("nan"),
    "null",
    "inf",
    [True, None],
]


@pytest.mark.parametrize("seed", range(30))
def test_the_fast_reader_agrees_with_the_careful_one(seed, monkeypatch):
    dice, usual = random.Random(seed), {"a": 1.5, 'q"': 2, "m": {"b": 2}, "v": [1, 2], "s": "text"}
    if seed % 2:
        del usual['q"']

    def varied():
        record = {key: value for key, value in usual.items() if dice.random() > 0.02}
        record |= {
            dice.choice([*usual, "new", "m.b", "v[0]", ""]): dice.choice(VALUES)
            for _ in range(dice.random() < 0.3)
        }
        text = bytearray(json.dumps(record).encode())
        if dice.random() < 0.05:
            text[dice.randrange(len(text))] = dice.randrange(256)
        return bytes(text)

    monkeypatch.setattr(decode, "CHUNK_VALUES", 1)
    records = [varied() for _ in range(400)]
    fast = outcome(decoder([usual]), records)
    monkeypatch.setattr(decode.Shapes, "extract", lambda *_: int("declined"))
    careful = outcome(decoder([usual]), records)
    assert_array_equal(fast[0], careful[0])
    assert fast[1:] == careful[1:]


@pytest.mark.parametrize("lacking", [{}, {"gps": None, "v": None}])
def test_an_object_or_vector_may_be_lacking_and_is_still_read_the_fast_way(lacking, monkeypatch):
    records = [{"a": 1, "gps": {"x": 2, "by": "sky"}, "v": [3, 4]}, {"a": 5, **lacking}]
    made = decoder(records)
    outcome(made, records)
    monkeypatch.delattr(Decoder, "_one_by_one")
    rows, fields, _ = outcome(made, records)
    assert_array_equal(rows, [[1, 2, 3, 4], [5, NAN, NAN, NAN]])
    assert fields[0] == {"gps.by": "sky"}
    assert not fields[1]


def test_a_vector_may_also_come_as_keys():
    records = [{"v": [1, 2]}, {"v[0]": 3, "v[1]": 4}, {"v": None, "v[1]": 5}]
    for order in (1, -1):
        made = decoder(records[:1])
        for _ in range(2):
            assert_array_equal(
                outcome(made, records[::order])[0][::order], [[1, 2], [3, 4], [NAN, 5]]
            )


def test_ever_new_keys_do_not_slow_the_reader_without_end():
    made = decoder([{"a": 1}])
    rows, fields, _ = outcome(made, [{"a": 1, f"key{index}": index} for index in range(20_000)])
    assert (len(rows), fields[-1]) == (20_000, {"key19999": 19_999})
    assert len(made._shapes.root.carried) <= decode.MAX_SHAPES


def test_nan_is_a_hole_and_the_same_letters_in_text_stay():
    whole = {"a": 1.5, "b": 2.5, "note": "fine"}
    made = decoder([whole])
    outcome(made, [whole])  # so that its shape is learned
    notes = ["fine", "NaN", 'a "NaN" b', "\\NaN"]
    records = [{"a": NAN, "b": 2.5, "note": note} for note in notes]
    rows, fields, rejects = outcome(made, [*records, b'{"a":1NaN,"b":2}', b'{"a":-NaN,"b":2}'])
    assert_array_equal(rows, [[NAN, 2.5]] * 4)
    assert [each["note"] for each in fields] == notes
    assert list(rejects) == [4, 5]
