"""Each common way to save a table gives the clean one, or an error that names the flag.

`test_case_study.py` has the rules for gaps, totals and repeated headers, which the two share.
"""

import datetime
import gzip
import io

import openpyxl
import pandas as pd
import pytest

from kit._command.columns import Choice
from kit._command.formats import Source
from kit._command.main import main, parse
from kit._command.study import Study
from kit._command.table import read_table

ROWS = [["site", "y", "dose"], ["Zürich", 1.5, 1200.5], ["None", -2.25, None], ["NA", 4, 3]]
CLEAN = {"site": ["Zürich", "None", "NA"], "y": [1.5, -2.25, 4], "dose": [1200.5, "gap", 3]}
CSV = "site,y,dose\nZürich,1.5,1200.5\nNone,-2.25,NA\nNA,4,3\n"
GERMAN = CSV.replace(",", ";").replace(".", ",")
FROM_R = '"site","y","dose"\n"1","Zürich",1.5,1200.5\n"2","None",-2.25,NA\n"3","NA",4,3\n'


def workbook(**sheets):
    book, content = openpyxl.Workbook(), io.BytesIO()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(content)  # with an empty first sheet
    return content.getvalue()


FRAME = pd.DataFrame(ROWS[1:], columns=ROWS[0])
# The name, the content, the flags that it needs, and what the error says without them.
FILES = {
    "plain": ("a.csv", CSV, "", ""),
    "bom": ("a.CSV", "\ufeff" + CSV.replace("\n", "\r\n"), "", ""),
    "old mac": ("a.csv", CSV.replace("\n", "\r"), "", ""),
    "tsv": ("a.TSV.GZ", gzip.compress(CSV.replace(",", "\t").encode()), "", ""),
    "empty rows": ("a.csv", "\n,,\n" + CSV.replace("\n", "\n\n , ,\n"), "", ""),
    "minus": ("a.csv", CSV.replace("-", "\N{MINUS SIGN}"), "", ""),
    "remark": ("a.csv", CSV + "\n,Source: the lab book\n", "", ""),
    "empty column": ("a.csv", CSV.replace("\n", ",\n").replace("dose,", 'dose,"a\nb"'), "", ""),
    "long header": ("a.csv", CSV.replace("dose", "dose,"), "", ""),
    "row numbers": ("a.csv", '"",' + FROM_R, "", ""),
    "row names": ("a.csv", FROM_R, "--row-names", "--row-names"),
    "semicolons": ("a.csv", GERMAN, "--sep ; --decimal ,", "--sep, and for decimal commas"),
    "spaces": ("a.txt", CSV.replace(",", "  "), r"--sep \s+", "--sep"),
    "thousands": (
        "a.csv",
        GERMAN.replace("1200", "1.200"),
        "--sep ; --decimal , --thousands .",
        "--decimal",
    ),
    "cp1252": ("a.csv", CSV.encode("cp1252"), "--encoding cp1252", "--encoding"),
    "utf-16": ("a.tsv", CSV.replace(",", "\t").encode("utf-16"), "--encoding utf-16", "utf-16"),
    "title": ("a.csv", "Trial 7\n\n" + CSV, "--skip-rows 2", "pass --skip-rows 2."),
    "sep line": ("a.csv", "sep=,\n" + CSV, "--skip-rows 1", "--skip-rows 1,"),
    "xlsx": ("a.XLSX", workbook(data=ROWS), "", ""),
    "xlsx total": ("a.xlsx", workbook(data=[*ROWS, [], ["Total", 3.25, 1203.5]]), "", ""),
    "xlsx comma": ("a.xlsx", workbook(data=[*ROWS[:3], ["NA", "4,0", 3]]), "--decimal ,", "--dec"),
    "xlsx title": ("a.xlsx", workbook(data=[[], ["Trial"], *ROWS]), "--skip-rows 2", "rows 2."),
    "sheets": ("a.xlsx", workbook(notes=[["hi"]], data=ROWS), "--sheet data", "'data'. Name one"),
    "parquet": ("a.Parquet", FRAME.to_parquet(), "", ""),
    "parquet index": ("a.parquet", FRAME.set_index("site").to_parquet(), "", ""),
    "parquet code": ("a.parquet", FRAME.fillna(-9).to_parquet(), "--na-values -9", ""),
}


@pytest.fixture
def saved(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def save(name, content):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return name

    return save


@pytest.mark.parametrize("way", FILES)
def test_it_reads_as_the_clean_table_or_the_error_names_the_flag(way, saved, capsys):
    name, content, flags, error = FILES[way]
    study = Study.read(parse(["fit", saved(name, content), "y", *flags.split()]), print)
    assert study.table.astype(object).fillna("gap").to_dict("list") == CLEAN
    assert study.features == ["site", "dose"]
    if error:
        assert main(["fit", name, "y", "--exclude", "site", "--missing", "impute"]) == 2
        assert error in capsys.readouterr().err


DAYS = [["y", "day"], *([n, datetime.date(2024, 1, n)] for n in (1, 2, 4, 9))]


@pytest.mark.parametrize(
    ("name", "content", "flags", "error"),
    [
        ("a.csv", CSV.upper(), "", "no column 'y'. Did you mean 'Y'?"),
        ("a.csv", CSV.replace("site", "site, town"), "", "names may be over the wrong columns"),
        ("a.csv", "y,dose\n", "", "no rows below"),
        ("a.csv", "y,dose\n1,2\n\n2,3\n4,?\n3,1\n", "", "the first is in row 5"),
        ("a.csv", CSV, "--skip-rows 9", "empty below row 9"),
        ("a.csv", CSV, "--row-names", "Leave out --row-names"),
        ("a.csv", CSV, "--sheet data", "Leave out --sheet"),
        ("a.csv", CSV, "--sep tab", "--sep takes one character"),
        ("a.csv", CSV, "--encoding ansi1", "unknown encoding"),
        ("a.xlsx", workbook(data=ROWS), "--sheet Data", "Did you mean 'data'?"),
        ("a.xlsx", workbook(data=DAYS), "", "since a start, or leave it out with --exclude"),
        ("a.xlsx", workbook(), "", "it is empty"),
        ("a.xlsx", CSV, "", "a whole .xlsx workbook"),
        ("a.xls", CSV, "", "Save the sheet as .xlsx"),
        ("a.parquet", FRAME.to_parquet()[:-20], "", "a whole Parquet file"),
        ("a.csv.gz", gzip.compress(CSV.encode())[:-20], "", "cannot read 'a.csv.gz'"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_a_file_that_cannot_be_used_is_refused(name, content, flags, error, saved, capsys):
    assert main(["fit", saved(name, content), "y", *flags.split()]) == 2
    assert error in capsys.readouterr().err


def test_ids_stay_as_they_are_written(tmp_path):
    (tmp_path / "a.csv").write_text("y,patient\n1,1.1\n2,1.10\n3,007\n")
    study = Study.read(parse(["fit", str(tmp_path / "a.csv"), "y", "--random", "patient"]), print)
    assert study.table["patient"].tolist() == ["1.1", "1.10", "007"]


def test_a_last_row_with_one_value_is_data(tmp_path):
    (tmp_path / "a.csv").write_text("site,y,dose\nBern,1,2\nBasel,,\n")
    assert len(read_table(Source(tmp_path / "a.csv"), Choice(), print)) == 2


def test_a_grid_of_rows_to_predict_has_no_totals(tmp_path):
    (tmp_path / "a.csv").write_text("dose,age\n1,10\n2,20\n3,30\n")
    assert len(read_table(Source(tmp_path / "a.csv"), Choice(), print)) == 3


def test_numbers_in_parquet_can_be_labels(tmp_path):
    FRAME.assign(batch=[1, 2, 1]).to_parquet(tmp_path / "a.parquet")
    table = read_table(Source(tmp_path / "a.parquet"), Choice(labels=["batch"]), print)
    assert table["batch"].dtype == "category"


def test_subtotals_of_several_words_are_left_out_only_if_they_add_up(tmp_path):
    def kept(rows):
        pd.DataFrame(rows, columns=["site", "x", "y"]).to_csv(tmp_path / "a.csv", index=False)
        return read_table(Source(tmp_path / "a.csv"), Choice(responses=["y"]), print)["y"].tolist()

    rows = []
    for site in ("Site A", "New York", "Rio de Janeiro"):
        rows += [[site, 1, 10], [site, 2, 20], [f"{site} Total", 3, 30]]
    assert kept(rows) == [10, 20] * 3
    assert kept([*rows, ["Hospital of Total Care", 5, 7]]) == [10, 20] * 3 + [7]
    # One of several that adds up does so by chance.
    text = [["knee, not total", 4, 9], *rows[:2], ["knee, not total", 3, 30]]
    assert kept(text) == [9, 10, 20, 30]
