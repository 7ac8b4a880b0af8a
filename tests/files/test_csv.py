"""One table, as people and programs save it."""

import bz2
import csv
import gzip
import io
import lzma
import random
import threading
import zipfile

import numpy as np
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

from streampca import DataError, StreamingPCA
from streampca.files import lines, sources
from streampca.files.csv import _Parser
from streampca.pipeline import gather
from streampca.pipeline.selection import Selection
from streampca.pipeline.settings import Settings
from tests.oracle import assert_same

TABLE = [[1234.5, -20], [2.25, 10], [4, 3000], [np.nan, 40]]
CLEAN = "a,b\n1234.5,-20\n2.25,10\n4,3000\n,40\n"


def read(path, **settings):
    selection = Selection(Settings(**settings))
    batches = [b for b in sources.read([str(path)], selection, threading.Event()) if b is not None]
    rejects = [
        (batch.inputs.positions[place], reason, batch.inputs.record(place))
        for batch in batches
        for place, reason in batch.rejects
    ]
    return np.concatenate([batch.rows for batch in batches]), selection, rejects, batches


def notes_of(batch):
    return batch.inputs.carried.take(batch.places).column("note")


@pytest.fixture
def parse(tmp_path):
    def parsed(content, name="table.csv", **settings):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read(tmp_path / name, **settings)

    return parsed


FORMS = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "crlf and a byte-order mark": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "utf-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "no last newline": CLEAN.strip(),
    "padded": CLEAN.replace(",", " ,  "),
    "aligned": "     a      b\n1234.5    -20\n  2.25     10\n     4   3000\n    NA     40\n",
    "quoted": '"a","b"\n"1234.5","-20"\n"2.25","10"\n"4","3000"\n"","40"\n',
    "decimal commas": "a;b\n1234,5;-20\n2,25;10\n4;3000\n;40\n",
    "quoted decimal commas": 'a,b\n"1234,5",-20\n"2,25",10\n4,3000\n?,40\n',
    "thousands": 'a,b\n"1,234.5",(20)\n2.25,10\n4,"3,000"\n#N/A,40\n',
    "european thousands": "a;b\n1.234,5;\u221220\n2,25;10\n4;3.000\n-;40\n",
    "spaced thousands": "a;b\n1\u00a0234,5;20-\n2,25;10\n4;3 000\nnull;40\n",
    "title": f"Export, week 3\n\n{CLEAN}",
    "padded title": f"Export,\nTaken,2021\n,\n{CLEAN}",
    "comments": f"# made by a logger\n# {CLEAN}",
    "empty rows and columns": CLEAN.replace("\n", ",,\n\n,,,\n"),
    "r row names": '"a","b"\n"1",1234.5,-20\n"2",2.25,10\n"3",4,3000\n"4",NA,40\n',
    "pandas index": ",a,b\n0,1234.5,-20\n1,2.25,10\n2,4,3000\n3,,40\n",
    "ids": "ID,a,Ts,b,unit_id\n1,1234.5,9,-20,1\n2,2.25,9,10,1\n3,4,9,3000,1\n4,,9,40,1\n",
    "text with quotes": 'a,note,b\n1234.5,"x,\n""y""",-20\n2.25,5" pipe,10\n4,,3000\n,z,40\n',
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_is_the_same_table(parse, form):
    rows, selection, rejects, _ = parse(FORMS[form])
    assert_array_equal(rows, TABLE)
    assert (list(selection.names), rejects) == (["a", "b"], [])


def zipped(data):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr("table.csv", data)
    return buffer.getvalue()


PACKERS = {"gz": gzip.compress, "bz2": bz2.compress, "xz": lzma.compress, "zip": zipped}
PACKERS["zst"] = lambda data: pa.compress(data, "zstd", asbytes=True)


@pytest.mark.parametrize("suffix", PACKERS)
def test_compressed(parse, suffix):
    packed = PACKERS[suffix](CLEAN.encode())
    assert_array_equal(parse(packed, f"table.csv.{suffix}")[0], TABLE)
    with pytest.raises(DataError, match="damaged or cut short"):
        parse(packed[:-12], f"table.csv.{suffix}")


@pytest.mark.parametrize(
    ("text", "names", "rows"),
    [
        ("1,20\n2,10\n", ["x0", "x1"], [[1, 20], [2, 10]]),
        ("title\n\na,b\n1,20\n2,10\n", ["a", "b"], [[1, 20], [2, 10]]),
        ("1,5;20\n2,5;10\n", ["x0", "x1"], [[1.5, 20], [2.5, 10]]),
        ("time;y\n18.00;1,234\n18.30;0,125\n", ["y"], [[1.234], [0.125]]),
        ("y;z\n1.234;0.5\n2,5;0.25\n", ["y", "z"], [[1.234, 0.5], [2.5, 0.25]]),
        ("y\n1,5\n2,5\n", ["y"], [[1.5], [2.5]]),
        ("room name,t\nRoom 1,20\nRoom 2,21\n", ["t"], [[20], [21]]),
        ("u,?,1\nv,2,3\nw,4,5\n", ["x1", "x2"], [[np.nan, 1], [2, 3], [4, 5]]),
        ("0,1,2\n5,3,1\n", ["0", "1", "2"], [[5, 3, 1]]),
        ("id,2020,2021\n1,5,3\n2,6,4\n", ["2020", "2021"], [[5, 3], [6, 4]]),
        ("a,a,response_time\n1,2,3\n", ["a", "a_1", "response_time"], [[1, 2, 3]]),
        ("a,b,\n1,2,3\n4,5,6\n", ["a", "b", "x2"], [[1, 2, 3], [4, 5, 6]]),
        ("400nm,450nm\n1,2\n", ["400nm", "450nm"], [[1, 2]]),
        ("400nm,450nm\n1%,2%\n", ["400nm", "450nm"], [[1, 2]]),
        ("5 kg;1,5 m\n6 kg;2,5 m\n", ["x0", "x1"], [[5, 1.5], [6, 2.5]]),
        ("seat,price\n12A,$5\n14B,-$6.5\n", ["price"], [[5], [-6.5]]),
        ("Taken,2021\na,b\n1,2\n", ["a", "b"], [[1, 2]]),
        (
            "1,2,3\n4,6,5\n9,7,8\n3,1,2\n",
            ["x0", "x1", "x2"],
            [[1, 2, 3], [4, 6, 5], [9, 7, 8], [3, 1, 2]],
        ),
        (
            "land,2020,2021,2022\nu,9,1,5\nv,4000,3,6000\nw,1,900,2\n",
            ["2020", "2021", "2022"],
            [[9, 1, 5], [4000, 3, 6000], [1, 900, 2]],
        ),
        ("name,a\nAnn,1\nMax,2\n", ["a"], [[1], [2]]),
        ("*,^a.*$\n1,2\n", ["*", "^a.*$"], [[1, 2]]),
    ],
)
def test_headers_and_separators(parse, text, names, rows):
    found, selection, rejects, _ = parse(text)
    assert_array_equal(found, rows)
    assert (list(selection.names), rejects) == (names, [])


@pytest.mark.parametrize(
    ("content", "message", "flag", "first"),
    [
        ("a;b\n1,234;5\n2,500;6\n", "'1,234' could have .* --decimal", {"decimal": ","}, 1.234),
        ('a,b\n"1,234",5\n"2,500",6\n', "--decimal", {"decimal": "."}, 1234),
        ("a:b\n1:2\n", "--separator", {"separator": ":"}, 1),
    ],
)
def test_an_ambiguous_file_names_the_flag_that_settles_it(parse, content, message, flag, first):
    with pytest.raises(DataError, match=message):
        parse(content)
    assert parse(content, **flag)[0][0, 0] == first


@pytest.mark.parametrize(
    ("late", "value"), [("", np.nan), ("NA", np.nan), ("2.5", 2.5), ("2,5", 2.5)]
)
def test_a_first_hole_or_decimal_may_come_late(parse, monkeypatch, late, value):
    monkeypatch.setattr(lines, "CHUNK_BYTES", 5000)
    rows, _, rejects, _ = parse("a;b\n" + "1;2\n" * 9000 + f"{late};3\n")
    assert_array_equal(rows[-1], [value, 3])
    assert (len(rows), rejects) == (9001, [])


def test_missing_values_match_by_value(parse):
    rows, *_ = parse("a;b\n-200,0;1\n-200;bad\n3;4\n5;6\n", missing_value=("-200", "BAD"))
    assert_array_equal(rows, [[np.nan, 1], [3, 4], [5, 6]])


def test_bad_rows_are_set_aside_with_line_and_reason(parse):
    good = b"k,1,2\n"
    bad = [
        b"k,1,2,3",
        b"k,1",
        b"k,oops,2",
        b"k,inf,2",
        b"k,,",
        b"\xff,1,2",
        b'"k,1,2',
        b"Total,9,9",
    ]
    rows, _, rejects, _ = parse(
        b"name,a,b\n" + good * 300 + b"\n".join(good + line for line in bad)
    )
    assert len(rows) == 308
    assert [(line, record) for line, _, record in rejects] == list(
        zip(range(303, 319, 2), bad, strict=True)
    )
    reasons = [
        "4 fields",
        "2 fields",
        "'a': 'oops'",
        "not finite",
        "no feature",
        "UTF-8",
        "quote",
        "total",
    ]
    for (_, reason, _), expected in zip(rejects, reasons, strict=True):
        assert expected in reason


def test_columns_passed_over_are_explained(parse):
    _, selection, _, _ = parse("id,a,b,kind,blank,mixed\n1,1,2,x,,1\n2,3,4,y,,z\n", ignore=("b",))
    assert selection.schema.passed_over == {
        "id": "an id",
        "b": "ignored",
        "kind": "not numbers",
        "blank": "empty in the first records",
        "mixed": "mostly not numbers",
    }


@pytest.mark.parametrize("seed", range(20))
def test_agrees_with_the_csv_module_wherever_chunks_are_cut(parse, monkeypatch, seed):
    dice = random.Random(seed)
    monkeypatch.setattr(lines, "CHUNK_BYTES", dice.randint(50, 3000))
    monkeypatch.setattr(gather, "SAMPLE_RECORDS", 1)
    alphabet = dice.choice(["ab", 'ab,;"', 'ab,"\n'])
    table = [
        [
            dice.random(),
            "t" + "".join(dice.choices(alphabet, k=dice.randint(0, 6))),
            dice.choice(["", 7, 8]),
        ]
        for _ in range(400)
    ]
    text = io.StringIO()
    csv.writer(text, delimiter=dice.choice(",;\t"), quoting=dice.choice([0, 1, 2])).writerows(
        [["a", "note", "b"], *table]
    )
    rows, _, rejects, batches = parse(text.getvalue())
    assert_array_equal(rows, [[a, b or np.nan] for a, _, b in table])
    assert [note for batch in batches for note in notes_of(batch)] == [row[1] for row in table]
    assert not rejects


def test_the_public_examples_give_one_model(public):
    files = sorted((public.parent / "files").iterdir())
    expected = StreamingPCA(None).fit([[1.5, 20], [2.5, 10], [4, 30], [None, 40]])
    assert len(files) == 5
    for path in files:
        rows, _, rejects, _ = read(path)
        assert_same(StreamingPCA(None).fit(rows), expected)
        assert not rejects


@pytest.mark.parametrize("seed", range(30))
def test_ragged_and_aligned_rows_are_read_as_they_are_one_by_one(parse, monkeypatch, seed):
    dice, separator = random.Random(seed), ",; "[seed % 3]

    def line(cells):
        if separator != " ":
            return separator.join(cells)
        return "".join(dice.choice([" ", "   "]) + cell for cell in cells) + dice.choice(["", "  "])

    table = [["a", "b", "note"]] + [[f"{row}.5", str(-row), "fine"] for row in range(300)]
    for row in dice.sample(range(20, 300), 8):
        cells = table[row]
        odd = [[], cells[:1], cells[:2], [*cells, "9"], [*cells, ""], ["x", *cells[1:]]]
        table[row] = dice.choice(odd)
    end = dice.choice(["\n", "\r\n"])
    text = "".join(line(cells) + end for cells in table)
    monkeypatch.setattr(lines, "CHUNK_BYTES", 400)
    monkeypatch.setattr(gather, "SAMPLE_RECORDS", 1)
    rows, _, rejects, batches = parse(text)
    monkeypatch.setattr(_Parser, "_regular", lambda *_: None)
    slow_rows, _, slow_rejects, slow_batches = parse(text)
    assert_array_equal(rows, slow_rows)
    assert rejects == slow_rejects
    assert len(rows) + len(rejects) + sum(batch.skipped for batch in batches) == 300
    notes = [[n for batch in way for n in notes_of(batch)] for way in (batches, slow_batches)]
    assert notes[0] == notes[1]
