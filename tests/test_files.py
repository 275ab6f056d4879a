"""Reading, typing and writing tables as people save them."""

import bz2
import contextlib
import errno
import gzip
import io
import lzma
import os
import shlex
import zipfile
from dataclasses import replace
from datetime import date, datetime
from decimal import Decimal

import numpy as np
import openpyxl
import pandas as pd
import pytest
from openpyxl.utils.escape import unescape

import fairfront as ff
from fairfront import InputError
from fairfront.cli.files.read import read_table
from fairfront.cli.files.selection import select
from fairfront.cli.files.table import ReadOptions
from fairfront.cli.files.write import write_table
from fairfront.storage.atomic import new_folder

CLEAN = "id,sex,pay,city,y\n007,F,1200.5,Köln,yes\n008,M,-3,Bern,no\n009,F,,Köln,no\n"
GERMAN = CLEAN.replace(",", ";").replace("1200.5", "1.200,5")


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        path = tmp_path / "in.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(path, ReadOptions(**options))

    return read


@pytest.fixture(scope="module")
def model():
    X, A, y, _ = ff.datasets.make_synthetic(60, 1)
    return ff.solve_gamma_fair(X, A, y, np.inf).model


@pytest.fixture
def positive(run):
    """The label that a command takes as positive, in a file with columns y, g and s."""

    def positive(path, flags=""):
        line = f"compare {shlex.quote(str(path))} --label y --group g --score s {flags} --json"
        return run(line).json["input"]["positive"]

    return positive


def select_all(table, values=(), without=None):
    """Type the columns as a command does by default: all the others are features."""
    return select(table, values, features=[name for name in table.columns if name != without])


def assert_clean(table):
    chosen = select_all(table, ["y", "sex"], without="id")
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
        CLEAN.replace("Bern", "Bern\0\0"),
        "Loans, 2024\n\n" + CLEAN + ",,,,\n\n",
        CLEAN.replace(",", " , ").replace("Bern", '"Bern"'),
        CLEAN.replace("1200.5", '"$1,200.50"').replace("-3", "(3)").replace(",,", ",NA,"),
        CLEAN.replace("pay", "PAY").replace("\n", ",\n"),
        *(pack(CLEAN.encode()) for pack in (gzip.compress, bz2.compress, lzma.compress)),
    ],
    ids=range(13),
)
def test_untidy_files_read_like_the_clean_one(read, content):
    assert_clean(read(content))


@pytest.mark.parametrize("rows", [1, 2000])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("cell", ["É", "°ß", "µ§±", "€ ½", "«à»", "é charset=cp1252"])
def test_encodings_are_found_however_little_the_text_is_like_prose(read, cell, encoding, rows):
    table = read(('"x",y\n' + f"{cell},1\n" * rows).encode(encoding))
    assert table.cells["x"].to_pylist() == [cell] * rows
    assert [note.code for note in table.notes] == ["encoding_assumed"] * (encoding == "cp1252")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16le"])
def test_a_byte_order_mark_is_no_part_of_the_first_name(read, encoding):
    assert read('\ufeff"x",y\n1,2\n'.encode(encoding), encoding=encoding).columns == ["x", "y"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_csv_gets_a_byte_order_mark_unless_it_was_plain_utf_8(read, tmp_path, encoding):
    write_table(read(CLEAN.encode(encoding)), {}, tmp_path / "o.csv")
    expected = CLEAN.encode("utf-8" if encoding == "utf-8" else "utf-8-sig")
    assert (tmp_path / "o.csv").read_bytes() == expected


@pytest.mark.parametrize("name", ["t.xlsx", "t.parquet", "t.tsv", "t.csv.gz", "t.csv.xz"])
def test_round_trip_keeps_cells_and_adds_scores(read, tmp_path, name):
    write_table(read(CLEAN), {"score": [0.125, 0.5, 1.125]}, tmp_path / name)
    table = read_table(tmp_path / name, ReadOptions())
    assert_clean(table)
    assert table.cells["id"].to_pylist() == ["007", "008", "009"]
    scores = select(table, numbers=["score"], features=[]).frame["score"]
    assert list(scores) == [0.125, 0.5, 1.125]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", r"in\.csv.*empty"),
        ("x,y\n", r"in\.csv.*line 1\b"),
        ("1,a\n2,b\n", "--header-row 0"),
        ("x,y\n1,a\n2,b\n3,a\n4,b\n5,a,b\n", r"(?i)line 6\b.* 3 "),
        ('x,y\n1,"a\n2,b\n3,"c\n', "quote .* line 2"),
        ("x,x,y\n1,2,a\n", " 2 .*'x'"),
        (gzip.compress(CLEAN.encode())[:-9], r"in\.csv.*end-of-stream"),
        (column(1, "ten", 3), "'ten'.*line 3.*--na x=ten.*--text 'x'"),
        (column(1, "1e999"), "'1e999'.*line 3"),
        (column("1.234", "12"), "'1.234'.*line 2.*--decimal"),
        (column("1.5", "2,5"), "'x'.*'1.5'.*line 2.*'2,5'.*line 3"),
        (column("5%", "7"), "'x'.*'7'.*line 3.*'5%'.*line 2"),
        (column("007", "8"), "'007'.*line 2.*--number 'x'"),
        (column("2024-01-31", "2024-02-01"), "date.*'2024-01-31'.*--exclude 'x'"),
        (column("31.01.2024", "1 Feb 2024"), "date.*'31.01.2024'.*--exclude 'x'"),
        (column(*(f"c{i}" for i in range(60))), "'x'.* 60 .*--text 'x'.*--exclude"),
        (column("15JAN2024:00:00:00", "16JAN2024:00:00:00"), "date.*'15JAN2024:.*--exclude 'x'"),
        (column(*[f"{i}0 EUR" for i in range(31)] * 3), " 31 .*'00 EUR'.*unit.*--text"),
        (column(*[f"{i}MRZ24" for i in range(1, 32)] * 3), " 31 .*'1MRZ24'.*date.*--text"),
        ("x;v;y\n1.418;2.1;a\n950;2.1;b\n", "'1.418'.*line 2.*--decimal"),
    ],
    ids=range(20),
)
def test_refusals_name_the_cause(read, content, message):
    with pytest.raises(InputError, match=message):
        select_all(read(content), ["y"])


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
    frame = select_all(read(column(*cells), **options), ["y"]).frame
    np.testing.assert_equal(list(frame["x"]), expected)


def test_grades_and_bands_stay_categories(read):
    grades = [f"{letter}{digit}" for letter in "ABCDEFG" for digit in range(1, 6)]
    assert list(select(read(column(*grades)), features=["x"]).frame["x"]) == grades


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
    chosen = select(read(content), features=["x"], known={"x": None})
    assert chosen.frame["x"].iloc[0] == value
    notes = [(note.code, note.fields["reading"]) for note in chosen.table.notes]
    assert notes == ([("decimal_assumed", reading)] if reading else [])


@pytest.mark.parametrize("name", ["t.xlsx", "t.parquet"])
def test_doubtful_numbers_stored_as_text_need_the_decimal_mark(read, tmp_path, name):
    write_table(read(column("1.125", "603"), decimal=","), {"v": [0.5, 1.125]}, tmp_path / name)
    with pytest.raises(InputError, match="--decimal"):
        select_all(read_table(tmp_path / name, ReadOptions()))
    frame = select_all(read_table(tmp_path / name, ReadOptions(decimal=","))).frame
    assert frame[["x", "v"]].to_dict("list") == {"x": [1125, 603], "v": [0.5, 1.125]}


def test_empty_rows_are_counted(read):
    table = read("\nx,y\n1,a\n,\n\n2,b\n,\n\n")
    assert list(table.lines) == [3, 6]
    (note,) = table.notes
    assert (note.code, note.level) == ("empty_rows", "information")
    assert note.fields == {"rows": 3, "first": 4}
    assert read(CLEAN + "\n\n").notes == ()


def test_file_without_header(read):
    table = read("|title\nA1 6 1\nA2 48 2\n" + "A1 3 1\n" * 20, names="kind, months,y")
    assert select_all(table, ["y"]).frame.loc[3].to_list() == ["2", "A2", 48]


def test_misspelt_column_gets_the_nearest_name(read):
    with pytest.raises(InputError, match="'citty'") as caught:
        read(CLEAN).find("citty")
    # Every column is listed once, and the nearest is also suggested.
    assert [str(caught.value).count(name) for name in ("'city'", "'pay'")] == [2, 1]


def test_incomplete_rows_are_refused_or_counted(read):
    table = read('x,y\n"a\nb",1\n\nc,\nd,0\ne,NA\nTotal,1\n')
    with pytest.raises(InputError, match=r" 2 .*line 5\b.*'y'.*--drop-incomplete"):
        select_all(table, ["y"])
    chosen = select_all(replace(table, options=ReadOptions(drop_incomplete=True)), ["y"])
    assert (list(chosen.frame.index), chosen.table.notes[-1].fields["dropped"]) == ([2, 6], 3)


@pytest.mark.parametrize("step", [1, -1])
def test_spellings_merge_whatever_the_order(read, positive, tmp_path, step):
    cells = ["yes", " YES", "Yes", "no", "no", "No"][::step]
    table = read("y;g;s\n" + "".join(f"{cell};{k % 2};0.{k}\n" for k, cell in enumerate(cells)))
    labels = select(table, values=["y"], features=[]).frame["y"]
    assert labels.value_counts().to_dict() == {"YES": 3, "no": 3}
    assert positive(tmp_path / "in.csv", "--positive yEs") == positive(tmp_path / "in.csv") == "YES"


def test_features_match_a_saved_model(read):
    known = {"City": ["KÖLN", "Graz"], "id": None}
    chosen = select(read(CLEAN), features=list(known), known=known)
    assert chosen.frame.to_dict("list") == {"City": ["KÖLN", "Bern", "KÖLN"], "id": [7, 8, 9]}


def test_workbook_sheets_titles_and_formats(tmp_path):
    book = openpyxl.Workbook()
    for row in [["Title"], [], ["id", "x", "y"], [7, 1.234, "a"], [12345678, "#DIV/0!", "b"]]:
        book.active.append(row)
    book.active["A4"].number_format = "000"
    book.active["A5"].number_format = r"000\-00\-0000"
    book.create_sheet("Notes").append(["hello"])
    book.save(tmp_path / "t.xlsx")
    assert read_table(tmp_path / "t.xlsx", ReadOptions()).columns == ["id", "x", "y"]
    book["Notes"].append(["another", "table"])
    book.save(tmp_path / "t.xlsx")
    with pytest.raises(InputError, match="--sheet"):
        read_table(tmp_path / "t.xlsx", ReadOptions())
    table = read_table(tmp_path / "t.xlsx", ReadOptions(sheet="sheet"))
    assert table.cells["id"].to_pylist() == ["007", "012-34-5678"]
    with pytest.raises(InputError, match=r"'#DIV/0!'.*row 5"):
        select(table, features=["x"])


def test_a_workbooks_cells_are_written_back_as_they_were(tmp_path):
    names = ["rate", "day", "flag", "mixed", "id"]
    rows = [
        [2.011, datetime(2024, 1, 31), True, "007", 7],
        [3, datetime(9999, 12, 31, 8, 30), False, 1.234, 8],
    ]
    book = openpyxl.Workbook()
    for row in [["Title"], [None, *names], *([None, *row] for row in rows)]:
        book.active.append(row)
    book.active["B3"].number_format, book.active["F3"].number_format = "0.0%", "000"
    book.save(tmp_path / "t.xlsx")
    table, score = read_table(tmp_path / "t.xlsx", ReadOptions()), 0.1 + 0.2  # of 17 digits
    for name in ("o.xlsx", "o.csv", "o.parquet"):
        write_table(table, {"score": [score] * 2}, tmp_path / name)
    sheet = openpyxl.load_workbook(tmp_path / "o.xlsx").active
    assert list(sheet.values)[1:] == [(*row, score) for row in rows]
    assert (sheet["A2"].number_format, sheet["E2"].number_format) == ("0.0%", "000")
    assert (tmp_path / "o.csv").read_text().split()[1] == f"2.011,2024-01-31,TRUE,007,007,{score}"
    written = pd.read_parquet(tmp_path / "o.parquet").to_numpy().tolist()
    assert written[1] == [*rows[1][:3], "1.234", "8", score]


def test_parquets_types_reach_a_workbook_where_it_can_hold_them(tmp_path):
    held = {"day": datetime(2024, 1, 31, 8), "flag": True, "pay": Decimal("12.50"), "n": 3}
    too_much = {"early": date(1, 1, 1), "id": 2**60}
    pd.DataFrame([held | too_much]).to_parquet(tmp_path / "t.parquet")
    write_table(read_table(tmp_path / "t.parquet", ReadOptions()), {}, tmp_path / "o.xlsx")
    _, row = openpyxl.load_workbook(tmp_path / "o.xlsx").active.values
    assert row == (*held.values(), *map(str, too_much.values()))


def test_a_strict_workbook_is_refused_as_such(read):
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as book:
        book.writestr("[Content_Types].xml", "<Types/>")
        space = "http://purl.oclc.org/ooxml/spreadsheetml/main"
        book.writestr("xl/workbook.xml", f'<workbook xmlns="{space}"/>')
    with pytest.raises(InputError, match="Strict Open XML"):
        read(packed.getvalue())


def test_unused_parquet_columns_are_no_obstacle(tmp_path, positive):
    frame = pd.DataFrame({"x": [1.234, None], "y": [True, False], "tags": [[1], [2, 3]]})
    frame = pd.concat([frame, frame]).assign(g=list("aabb"), s=[0.9, 0.2, 0.7, 0.4])
    frame.to_parquet(tmp_path / "t.parquet", index=False)
    table = read_table(tmp_path / "t.parquet", ReadOptions())
    typed = select(table, values=["y"], features=["x"]).frame
    np.testing.assert_array_equal(typed["x"], [1.234, np.nan] * 2)
    assert positive(tmp_path / "t.parquet") == "true"


def test_formulas_stay_text(read, tmp_path):
    table = read("=x;y\n=1+1;-2,5\n")
    notes = write_table(table, {"score": [0.5]}, tmp_path / "o.csv")
    assert (tmp_path / "o.csv").read_text() == "'=x;y;score\n'=1+1;-2,5;0,5\n"
    assert (notes[0].code, notes[0].fields["cells"]) == ("formulas_guarded", 2)
    write_table(table, {"score": [0.5]}, tmp_path / "o.xlsx")
    cell = openpyxl.load_workbook(tmp_path / "o.xlsx").active["A2"]
    assert (cell.value, cell.data_type) == ("=1+1", "s")


def test_a_workbook_keeps_text_as_text(read, tmp_path):
    texts = ["#N/A", "=A1", "a\x01b\rc", "_x000D_", "<r><t>a</t></r>", " 7 ", "_x0041\x02"]
    table = read("x,y\n" + "".join(f'"{text}",a\n' for text in texts))
    write_table(table, {}, tmp_path / "o.xlsx")
    cells = openpyxl.load_workbook(tmp_path / "o.xlsx").active["A"][1:]
    assert [(unescape(cell.value), cell.data_type) for cell in cells] == [(t, "s") for t in texts]


@pytest.mark.parametrize(
    ("failure", "raised"),
    [(KeyboardInterrupt(), KeyboardInterrupt), (OSError(errno.ENOSPC, "Full"), InputError)],
)
def test_failed_write_leaves_the_old_file_alone(tmp_path, monkeypatch, model, failure, raised):
    target = tmp_path / "out"
    target.write_text("old")

    def fail(descriptor):
        raise failure

    # A full disk may show only when the written data is flushed.
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(raised):
        ff.save(model, target)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_written_file_has_normal_permissions(tmp_path, model):
    (tmp_path / "plain").touch()
    ff.save(model, tmp_path / "out")
    assert (tmp_path / "out").stat().st_mode == (tmp_path / "plain").stat().st_mode


@pytest.mark.parametrize("link", [os.link, os.symlink])
def test_output_never_replaces_an_input(tmp_path, monkeypatch, run, link):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "in.csv").write_text(CLEAN, "utf-8")
    link(tmp_path / "in.csv", tmp_path / "out.json")
    error = run("solve in.csv --label y --group sex --gamma 1 --out out.json", 2).err
    assert "out.json" in error
    assert "in.csv" in error
    assert (tmp_path / "in.csv").read_text("utf-8") == CLEAN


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
