"""Text that is no delimited table: rows of bits or letters, aligned FASTA, and libsvm."""

import io
import re
from collections import Counter
from typing import Any

import numpy as np
import pandas as pd

from qbm.data.arrays import check_cells
from qbm.data.sheets import leave_out
from qbm.support.errors import InputError

_ROW = re.compile(r"[01?]{2,}|[0-9?]{16,}|[-+]{2,}|[-A-Z.*]{2,}|[-acgtun]{8,}")
_SPACED = re.compile(r"[-+A-Za-z.*]( [-+A-Za-z.*])+")
_LIBSVM = re.compile(r"[-+.,:\deE]+(\s+(qid|\d+):[-+.\deE]+)*(\s*#.*)?")
_ANNOTATION = re.compile(rb"(ss|sa)_(pred|conf|dssp|cons)\b")  # HH-suite's structure tracks
_NUCLEOTIDE_SHARE = 0.9  # of A, C, G, T, U and N among the letters, as sequence tools guess it
_LONG = 8  # shorter strings under a heading, or of unequal lengths, are a column of codes


def read_sequences(data: bytes, head: list[str], suffix: str) -> tuple[Any] | None:
    """What the file holds, if its first lines `head` are in one of these formats."""
    lines = [line.strip() for line in head if line.strip() and line[0] not in "#;"]
    if not lines:
        return None
    if lines[0][0] == ">" and not set("".join(x for x in lines if x[0] != ">")) & set(",;\t"):
        return (_fasta(data, inserts=suffix in (".a2m", ".a3m")),)
    if all(map(_LIBSVM.fullmatch, lines)) and re.search(r"[ \t]\d+:", "\n".join(lines)):
        if any(set(line.split()[0]) & set(",:") for line in lines):
            raise InputError(
                "A row of this libsvm file has several labels or none. Read it with scikit-learn's"
                " load_svmlight_file(FILE, multilabel=True), and keep the rows with numpy.save."
                " If it is a table, give its --separator."
            )
        return (_libsvm(data),)
    body = lines[1:] or lines
    long, lengths = min(map(len, body[:3])) >= _LONG, set(map(len, lines))
    bits = set("".join(lines)) <= set("01?")
    joined = all(map(_ROW.fullmatch, body)) and (long or bits or len(lengths) == 1)
    spaced = all(map(_SPACED.fullmatch, lines)) and set(lines[0]) & set("".join(body)) != {" "}
    titled = joined and not _ROW.fullmatch(lines[0])
    if not (spaced or (joined and (long or not titled))):
        return None
    rows = {n: row.strip() for n, row in enumerate(data.split(b"\n"), 1) if row.strip()}
    titles = [n for n, row in rows.items() if row[0] in b"#;"]
    titles += [min(rows.keys() - titles)] * titled
    leave_out({n: [rows.pop(n).decode()] for n in titles})
    return (_sites({n: row.replace(b" ", b"") for n, row in rows.items()}, "column"),)


def _sites(rows: dict[int, bytes], prefix: str) -> pd.DataFrame:
    """A column for each character. Letters are categories, and every site has all of them."""
    width = Counter(map(len, rows.values())).most_common(1)[0][0]
    for number, row in rows.items():
        if len(row) != width or not row.isascii():
            raise InputError(
                f"Row {number} has {len(row)} characters; the others have {width}. Sequences must"
                " be aligned. For a table of one column, pass --header or --separator ,"
            )
    codes = np.frombuffer(b"".join(rows.values()), np.uint8).reshape(len(rows), width)
    names, seen = [f"{prefix}{k + 1}" for k in range(width)], np.zeros(256, bool)
    seen[codes] = True
    letters = [chr(k) for k in np.flatnonzero(seen) if chr(k) != "?"]
    if "".join(letters).isdigit():
        digits = codes - ord("0")
        digits = np.where(digits > 9, np.float32("nan"), digits) if seen[ord("?")] else digits
        return pd.DataFrame(digits, list(rows), names, copy=False)
    if any(map(str.isdigit, letters)):
        raise InputError(f"Its rows mix digits with other characters: {' '.join(letters)}.")
    places, kind = np.full(256, -1, np.int8), pd.CategoricalDtype(letters)
    places[[*map(ord, letters)]] = range(len(letters))
    sites = (pd.Categorical.from_codes(places[site], dtype=kind) for site in codes.T)
    return pd.DataFrame(dict(zip(names, sites, strict=True)), list(rows))


def _fasta(data: bytes, inserts: bool) -> pd.DataFrame:
    """In A2M and A3M, lower case and dots are `inserts`, which belong to no site."""
    before, *records = (b"\n" + data).split(b"\n>")
    names, rows, annotations = [], {}, {}
    number = before.count(b"\n") + 1
    removed = b" \t\n" + b".abcdefghijklmnopqrstuvwxyz" * inserts
    for record in records:
        name, _, letters = record.partition(b"\n")
        if _ANNOTATION.match(name):
            annotations[number] = [name.decode()]
        else:
            names.append(name.decode().strip())
            letters = re.sub(rb"(?m)^;.*", b"", letters)
            rows[number] = letters.translate(None, removed).upper().replace(b".", b"-")
        number += record.count(b"\n") + 1
    leave_out(annotations)
    if not rows:
        raise InputError("It holds no sequences.")
    ambiguous = _ambiguity_codes(b"".join(rows.values()))
    as_missing = bytes.maketrans(ambiguous, b"?" * len(ambiguous))
    sites = _sites({n: row.translate(as_missing) for n, row in rows.items()}, "site")
    return pd.concat([pd.Series(names, sites.index, name="sequence_id"), sites], axis=1)


def _ambiguity_codes(letters: bytes) -> bytes:
    """IUPAC's letters for a base or a residue that is not known."""
    residues = letters.translate(None, b"-?X")
    n_bases = len(residues) - len(residues.translate(None, b"ACGTUN"))
    only_in_proteins = any(letter in residues for letter in b"EFILPQ")
    if n_bases >= _NUCLEOTIDE_SHARE * len(residues) and not only_in_proteins:
        return b"BDHKMNRSVWXY"
    return b"BJXZ"


def _libsvm(data: bytes) -> dict[str, Any]:
    """Columns are named by the file's own indices, so that two files agree whatever they omit."""
    from sklearn.datasets import load_svmlight_file

    rows, labels = load_svmlight_file(io.BytesIO(data), zero_based=True)
    check_cells(rows.shape)
    first, whole = min(1, rows.indices.min()), not (labels % 1).any()
    names = [f"feature{k}" for k in range(first, rows.shape[1])]
    table = pd.DataFrame(rows[:, first:].toarray(), range(1, len(labels) + 1), names)
    table.attrs["omits_zeros"] = True
    return {"X": table, "y": labels.astype(int) if whole else labels}
