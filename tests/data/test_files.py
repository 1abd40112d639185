"""Files as people save them."""

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import qbm
from qbm.data import files, read_file
from qbm.support.spreadsheets import guarded, unguarded

CLEAN = "größe,smoker,city,visits\n1.5,yes,Zürich,3\n2.25,no,Köln,1200\n"
CLEAN += "-0.5,yes,Zürich,4\n3.75,no,Orléans,0\n"
EXPECTED = {
    "größe": [1.5, 2.25, -0.5, 3.75],
    "smoker": ["yes", "no", "yes", "no"],
    "city": ["Zürich", "Köln", "Zürich", "Orléans"],
    "visits": [3, 1200, 4, 0],
}
GERMAN = CLEAN.replace(",", ";").replace(".", ",")
VARIANTS = {
    "clean": CLEAN.encode(),
    "semicolons and decimal commas": GERMAN.encode(),
    "thousands": GERMAN.replace("1200", "1.200").encode(),
    "tabs": CLEAN.replace(",", "\t").encode(),
    "mark and CRLF": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "Windows": GERMAN.encode("cp1252"),
    "Excel's Unicode text": CLEAN.replace(",", "\t").encode("utf-16"),
    "blank rows": ("\n" + CLEAN.replace("\n", "\n,,,\n\n", 2)).encode(),
    "title": ("Survey, 2026\n\n" + CLEAN).encode(),
    "padded title and note": ("Survey;;;\n" + GERMAN + ";;;\nSource: ours;;;\n").encode(),
    "total": (CLEAN + "Total,,,1207\n").encode(),
    "spaces": CLEAN.replace(",", " , ").encode(),
    "empty last column": CLEAN.replace("\n", ",\n").encode(),
    "letter case": CLEAN.replace("-0.5,yes", "-0.5,YES").replace("5,no,O", "5,No,O").encode(),
    "decomposed accents": CLEAN.replace("ü", "u\u0308", 1).encode(),
}


def read(tmp_path, content, **options):
    (tmp_path / "t.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_file(tmp_path / "t.csv", **options)


@pytest.mark.filterwarnings("ignore:Row")
@pytest.mark.parametrize("variant", VARIANTS)
def test_variants_read_like_the_clean_file(variant, tmp_path):
    assert read(tmp_path, VARIANTS[variant]).to_dict("list") == EXPECTED


@pytest.mark.parametrize(
    ("text", "rows"),
    [
        (GERMAN.split("\n", 1)[1], list(map(list, zip(*EXPECTED.values(), strict=True)))),
        ("1,5;2,5\n3,5;4,5\n", [[1.5, 2.5], [3.5, 4.5]]),
        ("0,1,1\n1,0,0\n", [[0, 1, 1], [1, 0, 0]]),
        ("0,1,2\n1,0,0\n0,1,1\n", [[1, 0, 0], [0, 1, 1]]),
        ("1.0e+00 0.0e+00\n0.0e+00 2.5e-01\n", [[1, 0], [0, 0.25]]),
        ("yes,no\nno,yes\nyes,no\n", [["yes", "no"], ["no", "yes"], ["yes", "no"]]),
        ("x,y\nyes,no\nno,yes\n", [["yes", "no"], ["no", "yes"]]),
        ("v,d\n1,N\n2,F\n3,N\n", [[1, "N"], [2, "F"], [3, "N"]]),
        ("1,2,3\n4,4,1\n2,5,9\n1,1,1\n", [[1, 2, 3], [4, 4, 1], [2, 5, 9], [1, 1, 1]]),
        ("k,n\na,1\nb,2\ntotal,7\n", [["a", 1], ["b", 2], ["total", 7]]),
        ("zip\n01234\n98765\n", [["01234"], ["98765"]]),
    ],
)
def test_no_row_is_lost_or_gained_at_the_top(text, rows, tmp_path):
    assert read(tmp_path, text).to_numpy().tolist() == rows


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a;b\n1.234;1\n5.678;2\n", r"Row 2, column 'a': '1.234' may be 1.234 or 1234.*--decimal"),
        ("a,b\n1,2\n\n3,4\n5,x6\n", "Row 5, column 'b': 'x6' is no number"),
        ("a,b\n1,2\n3,4,5\n6,7\n", "Row 3 has 3 cells"),
        ('a,b\n1,"x\n2,y\n', "Row 2 has a quotation mark"),
        ("2019,2020,2021\n1,5,3\n2,4,4\n", "Row 1 may be a header or data"),
        ("400,450,700\n" + "0.1,0.5,0.2\n0.3,0.4,0.9\n" * 6, "may be a header or data"),
        ("w\n1,5\n2,25\n3,1\n", "Row 1 is unlike the rows below"),
        ("a\tb\n1,234\t1\n3,141\t2\n", "may be 1.234 or 1234"),
        ("a,b\n", "no rows"),
        ("a,b\n1,x\0y\n2,z\n", "Row 2 holds a NUL"),
        ("", "no rows"),
    ],
)
def test_an_ambiguous_or_broken_file_gets_its_place_and_cause(text, cause, tmp_path):
    with pytest.raises(qbm.InputError, match=cause):
        read(tmp_path, text)


def test_sparse_rows_and_empty_columns_keep_their_place(tmp_path):
    assert len(read(tmp_path, "name,a,b\nal,1,2\nbo,3,4\ncy,,\ndi,,\n")) == 4
    assert read(tmp_path, "1,,4\n2,,4\n")["column3"].tolist() == [4, 4]


def test_options_settle_what_is_ambiguous(tmp_path):
    assert read(tmp_path, "w\n1,5\n2,25\n", decimal=",")["w"].tolist() == [1.5, 2.25]
    assert read(tmp_path, "a;b\n1.234;1\n5.678;2\n", decimal=",")["a"].tolist() == [1234, 5678]
    assert list(read(tmp_path, "2019,2020,2021\n1,5,3\n", header=True)) == ["2019", "2020", "2021"]


@pytest.mark.parametrize("kind", ["csv", "tsv", "xlsx", "parquet"])
def test_text_stays_text_through_every_format(kind, tmp_path):
    table = pd.DataFrame(EXPECTED | {"=note": ["=1+1", "@x", "-y", "'=z"]})
    files.write_file(path := tmp_path / f"t.{kind}", table)
    if kind == "xlsx":
        assert {cell.data_type for cell in openpyxl.load_workbook(path).active["E"]} == {"s"}
    elif kind != "parquet":
        assert pd.read_csv(path, sep=",\t"[kind == "tsv"]).iloc[:, 4].str.startswith("'").all()
    assert read_file(path).to_dict("list") == table.to_dict("list")


@given(st.text("'=+-@a"))
def test_guarding_can_be_undone(text):
    assert unguarded(guarded(text)) == text and guarded(text)[:1] not in set("=+-@")


def test_worksheets(tmp_path):
    with pd.ExcelWriter(tmp_path / "t.xlsx") as writer:
        pd.DataFrame(EXPECTED).to_excel(
            writer, sheet_name="new", index=False, startrow=2, startcol=1
        )
        pd.DataFrame(EXPECTED).to_excel(writer, sheet_name="old")
    with pytest.raises(qbm.InputError, match="--sheet"):
        read_file(tmp_path / "t.xlsx")
    table = read_file(tmp_path / "t.xlsx", sheet="new")
    assert table.to_dict("list") == EXPECTED and table.index[0] == 4


def test_pickles_damage_and_huge_files_are_refused(tmp_path):
    np.save(tmp_path / "objects.npy", np.array([{}]))
    for kind in ("xlsx", "parquet", "npz"):
        (tmp_path / f"bad.{kind}").write_text(CLEAN)
    for file in list(tmp_path.iterdir()):
        with pytest.raises(qbm.InputError, match="damaged"):
            read_file(file)
    with (tmp_path / "huge.csv").open("wb") as file:
        file.truncate(files.MAX_TEXT_BYTES + 1)
    with pytest.raises(qbm.InputError, match="the limit"):
        read_file(tmp_path / "huge.csv")
