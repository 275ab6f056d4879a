"""Reading, typing and writing tables as people save them."""

import bz2
import contextlib
import errno
import gzip
import lzma
import os
from dataclasses import replace

import numpy as np
import openpyxl
import pandas as pd
import pytest
from openpyxl.utils.escape import unescape

from fairfront.cli import files
from fairfront.cli._values import positive_value
from fairfront.cli.files._selection import feature_names
from fairfront.data.atomic import check_outputs, new_folder, replacing
from fairfront.errors import InputError

CLEAN = "id,sex,pay,city,y\n007,F,1200.5,Köln,yes\n008,M,-3,Bern,no\n009,F,,Köln,no\n"
GERMAN = CLEAN.replace(",", ";").replace("1200.5", "1.200,5")


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        path = tmp_path / "in.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return files.read_table(path, files.ReadOptions(**options))

    return read


def assert_clean(table):
    features = feature_names(table, None, ["id"], ["y", "sex"], [])
    chosen = files.select(table, values=["y", "sex"], features=features)
    pay, city = (chosen.frame[table.find(name)] for name in ("pay", "city"))
    np.testing.assert_array_equal(pay, [1200.5, -3, np.nan])
    assert list(city) == ["Köln", "Bern", "Köln"]
    assert list(city.cat.categories) == ["Bern", "Köln"]
    assert list(chosen.frame["y"]) == ["yes", "no", "no"]


def column(*cells):
    return "x;y\n" + "".join(f"{cell};a\n" for cell in cells)


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        GERMAN,
        GERMAN.replace("\n", "\r\n").encode("cp1252"),
        CLEAN.replace(",", "\t").encode("utf-16"),
        CLEAN.encode("utf-8-sig"),
        "Loans, 2024\n\n" + CLEAN + ",,,,\n\n",
        CLEAN.replace(",", " , ").replace("Bern", '"Bern"'),
        CLEAN.replace("1200.5", '"$1,200.50"').replace("-3", "(3)").replace(",,", ",NA,"),
        CLEAN.replace("pay", "PAY").replace("\n", ",\n"),
        *(pack(CLEAN.encode()) for pack in (gzip.compress, bz2.compress, lzma.compress)),
    ],
    ids=range(12),
)
def test_untidy_files_read_like_the_clean_one(read, content):
    assert_clean(read(content))


@pytest.mark.parametrize("name", ["t.xlsx", "t.parquet", "t.tsv", "t.csv.gz", "t.csv.xz"])
def test_round_trip_keeps_cells_and_adds_scores(read, tmp_path, name):
    files.write_table(read(CLEAN), {"score": [0.125, 0.5, 1.125]}, tmp_path / name)
    table = files.read_table(tmp_path / name)
    assert_clean(table)
    assert table.cells["id"].to_pylist() == ["007", "008", "009"]
    scores = files.select(table, numbers=["score"], features=[]).frame["score"]
    assert list(scores) == [0.125, 0.5, 1.125]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("x,y\n", "no rows of data"),
        ("1,a\n2,b\n", "--header-row 0"),
        ("x,y\n1,a\n2,b\n3,a\n4,b\n5,a,b\n", "Line 6 .* 3 cells"),
        ('x,y\n1,"a\n2,b\n3,"c\n', "quote .* line 2"),
        ("x,x,y\n1,2,a\n", "2 columns named 'x'"),
        (gzip.compress(CLEAN.encode())[:-9], "Cannot unpack"),
        (column(1, "ten", 3), "'ten' on line 3.*--na x=ten.*--text 'x'"),
        (column(1, "1e999"), "'1e999' on line 3"),
        (column("1.234", "12"), "'1.234' on line 2.*--decimal"),
        (column("1.5", "2,5"), "mixes decimal points and commas"),
        (column("5%", "7"), "mixes units"),
        (column("007", "8"), "leading zeros"),
        (column("2024-01-31", "2024-02-01"), "dates.*--exclude 'x'"),
        (column("31.01.2024", "1 Feb 2024"), "dates"),
        (column(*(f"c{i}" for i in range(60))), "identifier"),
        (column("15JAN2024:00:00:00", "16JAN2024:00:00:00"), "dates"),
        (column(*[f"{i}0 EUR" for i in range(31)] * 3), "31 .*'00 EUR'.*without a unit.*--text"),
        (column(*[f"{i}MRZ24" for i in range(1, 32)] * 3), "amounts or dates"),
        ("x;v;y\n1.418;2.1;a\n950;2.1;b\n", "'1.418' on line 2.*--decimal"),
    ],
    ids=range(20),
)
def test_refusals_name_the_cause(read, content, message):
    with pytest.raises(InputError, match=message):
        files.select(read(content), values=["y"])


@pytest.mark.parametrize(
    ("cells", "options", "expected"),
    [
        (["1.234", "12"], {"decimal": ","}, [1234, 12]),
        (["1.234", "12"], {"decimal": "."}, [1.234, 12]),
        (["1", "ten"], {"na": ("TEN",)}, [1, np.nan]),
        (["1", "ten"], {"number": ("x",)}, [1, np.nan]),
        (["007", "NA"], {"text": ("x",)}, ["007", "NA"]),
        (["5%", "12,5 %"], {}, [0.05, 0.125]),
    ],
)
def test_flags_settle_a_column(read, cells, options, expected):
    frame = files.select(read(column(*cells), **options), values=["y"]).frame
    np.testing.assert_equal(list(frame["x"]), expected)


def test_grades_and_bands_stay_categories(read):
    grades = [f"{letter}{digit}" for letter in "ABCDEFG" for digit in range(1, 6)]
    assert list(files.select(read(column(*grades)), features=["x"]).frame["x"]) == grades


@pytest.mark.parametrize(
    ("content", "value", "reading"),
    [
        ("x,v\n1.418,2\n", 1.418, None),
        ("x,v\n1.418,2.1\n", 1.418, None),
        ("x;v\n1.418;2\n2.5;2\n", 1.418, None),
        ("x\tv\n1.418\t2.1\n", 1.418, "a fraction"),
        ("x;v\n1,418;2,1\n", 1.418, "a fraction"),
        ("x;v\n1.418;2,1\n", 1418, "thousands"),
        ('x,v\n"1,418",2.1\n', 1418, "thousands"),
    ],
)
def test_a_decimal_mark_from_other_columns_gets_a_note(read, content, value, reading):
    chosen = files.select(read(content), features=["x"], known={"x": None})
    assert chosen.frame["x"].iloc[0] == value
    assert [f"read as {reading}" in note for note in chosen.table.notes] == [True] * bool(reading)


@pytest.mark.parametrize("name", ["t.xlsx", "t.parquet"])
def test_doubtful_numbers_stored_as_text_need_the_decimal_mark(read, tmp_path, name):
    files.write_table(
        read(column("1.125", "603"), decimal=","), {"v": [0.5, 1.125]}, tmp_path / name
    )
    with pytest.raises(InputError, match="--decimal"):
        files.select(files.read_table(tmp_path / name))
    frame = files.select(files.read_table(tmp_path / name, files.ReadOptions(decimal=","))).frame
    assert frame[["x", "v"]].to_dict("list") == {"x": [1125, 603], "v": [0.5, 1.125]}


def test_empty_rows_are_counted(read):
    table = read("\nx,y\n1,a\n,\n\n2,b\n,\n\n")
    assert (list(table.lines), table.notes) == (
        [3, 6],
        ("Left out 3 empty rows, first on line 4.",),
    )
    assert read(CLEAN + "\n\n").notes == ()


def test_file_without_header(read):
    table = read("|title\nA1 6 1\nA2 48 2\n" + "A1 3 1\n" * 20, names="kind, months,y")
    assert files.select(table, values=["y"]).frame.loc[3].to_list() == ["2", "A2", 48]


def test_misspelt_column_gets_the_nearest_name(read):
    with pytest.raises(InputError, match="Did you mean 'city'"):
        read(CLEAN).find("citty")


def test_incomplete_rows_are_refused_or_counted(read):
    table = read('x,y\n"a\nb",1\n\nc,\nd,0\ne,NA\nTotal,1\n')
    with pytest.raises(InputError, match=r"2 rows \(first on line 5\) with no 'y'.*--drop-inc"):
        files.select(table, values=["y"])
    chosen = files.select(replace(table, options=files.ReadOptions(drop_incomplete=True)), ["y"])
    assert (list(chosen.frame.index), chosen.table.notes[-1].fields["dropped"]) == ([2, 6], 3)


@pytest.mark.parametrize("step", [1, -1])
def test_spellings_merge_whatever_the_order(read, step):
    table = read(column(*["yes", " YES", "Yes", "no", "no", "No"][::step]))
    labels = files.select(table, values=["x"]).frame["x"]
    assert labels.value_counts().to_dict() == {"YES": 3, "no": 3}
    assert positive_value(labels, "yEs") == positive_value(labels) == "YES"


def test_features_match_a_saved_model(read):
    known = {"City": ["KÖLN", "Graz"], "id": None}
    chosen = files.select(read(CLEAN), features=list(known), known=known)
    assert chosen.frame.to_dict("list") == {"City": ["KÖLN", "Bern", "KÖLN"], "id": [7, 8, 9]}
    assert "'Bern' on line 3" in chosen.table.notes[0]


def test_workbook_sheets_titles_and_formats(tmp_path):
    book = openpyxl.Workbook()
    for row in [["Title"], [], ["id", "x", "y"], [7, 1.234, "a"], [12345678, "#DIV/0!", "b"]]:
        book.active.append(row)
    book.active["A4"].number_format = "000"
    book.active["A5"].number_format = r"000\-00\-0000"
    book.create_sheet("Notes").append(["hello"])
    book.save(tmp_path / "t.xlsx")
    assert files.read_table(tmp_path / "t.xlsx").columns == ["id", "x", "y"]
    book["Notes"].append(["another", "table"])
    book.save(tmp_path / "t.xlsx")
    with pytest.raises(InputError, match="--sheet"):
        files.read_table(tmp_path / "t.xlsx")
    table = files.read_table(tmp_path / "t.xlsx", files.ReadOptions(sheet="sheet"))
    assert table.cells["id"].to_pylist() == ["007", "012-34-5678"]
    with pytest.raises(InputError, match="'#DIV/0!' on row 5"):
        files.select(table, features=["x"])


def test_unused_parquet_columns_are_no_obstacle(tmp_path):
    frame = pd.DataFrame({"x": [1.234, None], "y": [True, False], "tags": [[1], [2, 3]]})
    frame.to_parquet(tmp_path / "t.parquet")
    table = files.read_table(tmp_path / "t.parquet")
    typed = files.select(table, values=["y"], features=["x"]).frame
    np.testing.assert_array_equal(typed["x"], [1.234, np.nan])
    assert positive_value(typed["y"]) == "true"


def test_formulas_stay_text(read, tmp_path):
    table = read("=x;y\n=1+1;-2,5\n")
    notes = files.write_table(table, {"score": [0.5]}, tmp_path / "o.csv")
    assert (tmp_path / "o.csv").read_text() == "'=x;y;score\n'=1+1;-2,5;0,5\n"
    assert "2 cells" in notes[0]
    files.write_table(table, {"score": [0.5]}, tmp_path / "o.xlsx")
    cell = openpyxl.load_workbook(tmp_path / "o.xlsx").active["A2"]
    assert (cell.value, cell.data_type) == ("=1+1", "s")


def test_a_workbook_keeps_text_as_text(read, tmp_path):
    texts = ["#N/A", "=A1", "a\x01b\rc", "_x000D_", "<r><t>a</t></r>", " 7 ", "_x0041\x02"]
    table = read("x,y\n" + "".join(f'"{text}",a\n' for text in texts))
    files.write_table(table, {}, tmp_path / "o.xlsx")
    cells = openpyxl.load_workbook(tmp_path / "o.xlsx").active["A"][1:]
    assert [(unescape(cell.value), cell.data_type) for cell in cells] == [(t, "s") for t in texts]


@pytest.mark.parametrize(
    ("failure", "raised"),
    [(KeyboardInterrupt(), KeyboardInterrupt), (OSError(errno.ENOSPC, "Full"), InputError)],
)
def test_failed_write_leaves_the_old_file_alone(tmp_path, failure, raised):
    target = tmp_path / "out"
    target.write_text("old")

    def write():
        with replacing(target) as temporary:
            temporary.write_text("half")
            raise failure

    with pytest.raises(raised):
        write()
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_written_file_has_normal_permissions(tmp_path):
    (tmp_path / "plain").touch()
    with replacing(tmp_path / "out") as temporary:
        temporary.write_text("new")
    assert (tmp_path / "out").stat().st_mode == (tmp_path / "plain").stat().st_mode


@pytest.mark.parametrize("link", [os.link, os.symlink])
def test_output_never_replaces_an_input(tmp_path, link):
    (tmp_path / "in").touch()
    link(tmp_path / "in", tmp_path / "out")
    with pytest.raises(InputError, match="would replace the input"):
        check_outputs([tmp_path / "out"], [tmp_path / "in"])


def test_a_failed_folder_goes_even_while_a_worker_still_writes(tmp_path, monkeypatch):
    """The worker's file arrives after the folder was emptied, and before it is removed."""
    rmdir = os.rmdir

    def write_then_remove(*args, **kwargs):
        with contextlib.suppress(FileNotFoundError):
            (handed_out[0] / "late.parquet").touch()
        rmdir(*args, **kwargs)

    def fail():
        with new_folder(tmp_path / "scored") as folder:
            handed_out.append(folder)
            raise KeyboardInterrupt

    handed_out = []
    with monkeypatch.context() as patch:
        patch.setattr(os, "rmdir", write_then_remove)
        with pytest.raises(KeyboardInterrupt):
            fail()
    assert list(tmp_path.iterdir()) == []
