"""Files as people save them."""

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import qbm
from qbm.data import files, read_file
from qbm.data.writing import write_file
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
    "rule under the header": CLEAN.replace("visits\n", "visits\n---,---,---,---\n").encode(),
    "two files joined": CLEAN.replace("-0.5", "größe,smoker,city,visits\n-0.5").encode(),
    "totals and a note": (CLEAN + "Gesamt,,,1207\nMean,,,301.75\nSource: ours,,,\n").encode(),
    "wide title": ("Exported,2026-01-01,by,us\n\n" + CLEAN).encode(),
    "NumPy's header": ("# " + CLEAN).encode(),
    "old Mac": CLEAN.replace("\n", "\r").encode(),
    "aligned": CLEAN.replace(",", "   ").replace("\n", " \n ").encode(),
    "padded quotes": CLEAN.replace(",Köln", ', "Köln"').encode(),
    "true minus": CLEAN.replace("-", "\N{MINUS SIGN}").encode(),
    "money": CLEAN.replace("1200", '"€1,200"').replace("-0.5", "(0.5)").encode(),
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
        (",0,1\n0,1,0\n1,1,1\n2,0,1\n", [[0, 1, 0], [1, 1, 1], [2, 0, 1]]),
        ("0,1,1\n", [[0, 1, 1]]),
        ("item,price\ntea,€20\ncoffee,€25\n", [["tea", 20], ["coffee", 25]]),
        ("age,n\n≥65,1\n<65,2\n", [["≥65", 1], ["<65", 2]]),
        ("âge,café,né\n1,été,où\n".encode("cp1252"), [[1, "été", "où"]]),
        ("# a b\n1 2\n4 3\n", [[1, 2], [4, 3]]),
        ("# L = 2, T = 1.5\n1 -1 1\n-1 1 1\n", [[1, -1, 1], [-1, 1, 1]]),
        ('"a" "b"\n"1" 5 "x y"\n"2" 4 "z"\n', [[1, 5, "x y"], [2, 4, "z"]]),
        ("a,b\n1,2,\n4,3,\n", [[1, 2], [4, 3]]),
        ("a,b\n-,-\n+,+\n", [["-", "-"], ["+", "+"]]),
        ("city\nNew York\nSan Jose\n", [["New York"], ["San Jose"]]),
        ('a,b\n1,"x\ny"\n2,5" nail\n', [[1, "x\ny"], [2, '5" nail']]),
        ("zip\n01234\n98765\n", [["01234"], ["98765"]]),
    ],
)
@pytest.mark.filterwarnings("ignore:Row")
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
        ('a,b\n1,"x\n2,y\n3,"z\n', "Row 2 has a quotation mark"),
        ("a,b,c\n1,2,3\n4,5\n6,7,8\n", "Row 3 has 2 cells"),
        ("a,b,c\nx,2,3\ny,7,8\nz,5", "Row 4 has 2 cells"),
        ("country,2019,2020\nFR,1.5,2.5\nDE,3.5,4.5\nIT,2.2,3.3\n", "may be a header or data"),
        ("1,5 2,5\n3,5 4,5\n5,5 6,1\n", "--separator"),
        ('18.0   8\t"a b"\n15.5   4\t"c"\n', "--separator"),
        ("a,a\n1,2\n", "Two columns are named 'a'"),
        ("0110\n0011\n011\n1100\n", "Row 3 has 3 characters"),
        (">a\nACGT\n>b\nACG\n>c\nAC-T\n", "Row 3 has 3 characters.*aligned"),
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


def test_no_row_is_left_out_on_a_guess(tmp_path, rng):
    bits = pd.DataFrame(rng.integers(2, size=(400, 2)))
    assert np.array_equal(read(tmp_path, bits.to_csv(index=False), header=True), bits)
    table = read(tmp_path, "red,,,\nblue,1,2,3\nred,4,2,1\n")
    assert table["column1"].tolist() == ["red", "blue", "red"]
    with pytest.warns(UserWarning, match=r"2 \(- -\), 4 \(blank\), 7 \(Source: ours\)"):
        table = read(tmp_path, "a,b\n-,-\n1,2\n,\n3,4\n\nSource: ours\n")
    assert table.index.tolist() == [3, 5]


def test_a_question_mark_is_missing_among_words_too(tmp_path):
    assert read(tmp_path, "01?1\n0011\n").isna().sum().tolist() == [0, 0, 1, 0]
    assert read(tmp_path, "a,?,?\nb,3,4\na,5,7\n").shape == (3, 3)
    table = read(tmp_path, "green,y,1\n?,n,2\nred,?,?\n-,y,1\ngreen,y,1\n")
    assert table.isna().sum().tolist() == [1, 1, 1] and table.iloc[3, 0] == "-"


def test_a_tab_before_a_quotation_mark_stays_inside_its_cell(tmp_path):
    assert read(tmp_path, 'a b\n0 wz\n1 "w\t""z"\n')["b"].tolist() == ["wz", 'w\t"z']


WORDS = st.text("aeé€,;|\"' \t\n", max_size=6).map("w{}z".format)
CELLS = [
    st.floats(-1e300, 1e300) | st.none(),
    st.integers(-(10**14), 10**14),
    st.integers(0, 1),
    WORDS | st.none(),
]


@settings(max_examples=25)
@given(st.data())
@pytest.mark.parametrize("separator", ",;\t| ")
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_whatever_pandas_writes_comes_back(encoding, separator, tmp_path_factory, data):
    path, n_rows = tmp_path_factory.mktemp("t") / "t.txt", data.draw(st.integers(1, 6))
    kinds = [CELLS[1], *data.draw(st.lists(st.sampled_from(CELLS), min_size=1, max_size=4))]
    columns = [data.draw(st.lists(kind, min_size=n_rows, max_size=n_rows)) for kind in kinds]
    table = pd.DataFrame({f"größe {k}": cells for k, cells in enumerate(columns)})
    decimal = "," if separator == ";" else "."
    absent = "NA" if separator == " " else ""
    table.to_csv(
        path, sep=separator, decimal=decimal, encoding=encoding, na_rep=absent, index=False
    )
    try:
        found = read_file(path)
    except qbm.InputError as error:
        assert "Give the decimal mark" in str(error)
        found = read_file(path, decimal=decimal)
    assert list(found) == list(table)
    assert [[None if pd.isna(x) else x for x in found[name]] for name in found] == columns


def test_options_settle_what_is_ambiguous(tmp_path):
    assert read(tmp_path, "w\n1,5\n2,25\n", decimal=",")["w"].tolist() == [1.5, 2.25]
    assert read(tmp_path, "a;b\n1.234;1\n5.678;2\n", decimal=",")["a"].tolist() == [1234, 5678]
    assert read(tmp_path, "kind\nroom 1\nroom 2\n", separator=",").shape == (2, 1)
    cars = read(tmp_path, '18.0   8\t"a b"\n15.5   8\t"c"\n', separator="space")
    assert cars.to_numpy().tolist() == [[18, 8, "a b"], [15.5, 8, "c"]]
    assert list(read(tmp_path, "2019,2020,2021\n1,5,3\n", header=True)) == ["2019", "2020", "2021"]


@pytest.mark.parametrize("kind", ["csv", "tsv", "xlsx", "parquet"])
def test_text_stays_text_through_every_format(kind, tmp_path):
    table = pd.DataFrame(EXPECTED | {"=note": ["=1+1", "@x", "-y", "'=z"]})
    write_file(path := tmp_path / f"t.{kind}", table)
    if kind == "xlsx":
        assert {cell.data_type for cell in openpyxl.load_workbook(path).active["E"]} == {"s"}
    elif kind != "parquet":
        assert pd.read_csv(path, sep=",\t"[kind == "tsv"]).iloc[:, 4].str.startswith("'").all()
    assert read_file(path).to_dict("list") == table.to_dict("list")


@given(st.text("'=+-@a"))
def test_guarding_can_be_undone(text):
    assert unguarded(guarded(text)) == text
    assert (guarded(text)[:1] in set("=+-@")) == (text in ("+", "-"))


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
    for kind in ("xlsx", "parquet", "npz", "mat", "gz"):
        (tmp_path / f"bad.{kind}").write_text(CLEAN)
    for file in list(tmp_path.iterdir()):
        with pytest.raises(qbm.InputError, match="damaged"):
            read_file(file)
    with (tmp_path / "huge.csv").open("wb") as file:
        file.truncate(files.MAX_TEXT_BYTES + 1)
    with pytest.raises(qbm.InputError, match="the limit"):
        read_file(tmp_path / "huge.csv")
