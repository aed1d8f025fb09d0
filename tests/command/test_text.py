"""Advice names the command's flags, and a user's text stays text."""

import ast
import errno
import io
import os
import re
import shlex
from pathlib import Path

import pandas as pd
import pytest

import kit
from kit._command.flags import flag_of, in_flags, keywords_of
from kit._command.outputs import write_csv
from kit._command.parser import parse
from kit._command.terminal import show
from kit._errors import Option
from kit._io.folders import folder_names
from kit._options import ABOUT, Options

ONLY_FOR_PYTHON = {"sklearn.py", "linear.py", "datasets.py", "_naming.py", "_plots", "_posterior"}
SOURCES = {
    path: ast.parse(path.read_text(encoding="utf-8"))
    for path in Path(kit.__file__).parent.rglob("*.py")
    if not ONLY_FOR_PYTHON & {path.name, path.parent.name}
}


def calls(tree, name):
    found = (node for node in ast.walk(tree) if isinstance(node, ast.Call))
    return [node for node in found if getattr(node.func, "id", None) == name]


@pytest.mark.parametrize(
    ("option", "python", "command"),
    [
        (Option("missing", "drop"), 'missing="drop"', "--missing drop"),
        (Option("n_jobs", 2), "n_jobs=2", "--jobs 2"),
        (Option("pairs", False), "pairs=False", "--no-pairs"),
        (Option("standardize", False), "standardize=False", "--no-standardize"),
        (Option("curves", True), "curves=True", "--curves"),
        (Option("curves", ("a b", "c")), """curves=['a b', "c"]""", "--curves 'a b' c"),
        (
            Option("prior", kit.SpikeAndSlab(background=True)),
            "prior=kit.SpikeAndSlab(background=True)",
            "--prior spike-and-slab --background",
        ),
        (
            Option("random", (kit.Random("id", "day"), kit.Kinship())),
            'random=[kit.Random(by="id", slopes=["day"]), kit.Kinship()]',
            "--slopes id day --kinship",
        ),
        (Option("curves", False), "curves=False", "--no-curves"),
        (Option("noise", False), "noise=False", "--no-noise"),
        (Option("random", ()), "random=[]", "--no-random"),
        (Option("censored", "at_minimum"), 'censored="at_minimum"', "--censored at_minimum"),
        (
            Option("random", (kit.Random(("a", "b")), kit.Serial(), kit.Serial("day"))),
            'random=[kit.Random(by=["a", "b"]), kit.Serial(), kit.Serial(time="day")]',
            "--random a/b --serial --serial day",
        ),
        (
            Option("random", (kit.Serial(None, "a", 0.5), kit.Kinship(without="b"))),
            'random=[kit.Serial(by="a", correlation=0.5), kit.Kinship(without=["b"])]',
            "--serial - a --serial-correlation 0.5 --kinship-without b",
        ),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_an_option_is_worded_as_it_is_typed_at_each_door(option, python, command):
    assert str(option) == python
    with in_flags():
        assert str(option) == command
    typed = Options(**keywords_of(parse(["fit", "a.csv", "y", *shlex.split(command)]), [*"ab"]))
    assert getattr(typed, option.name) == option.value or "--kinship" in command
    with in_flags():
        assert str(Option(option.name, getattr(typed, option.name))) == command


def test_every_option_that_the_source_names_has_a_flag(capsys):
    for command in ("fit", "predict"):
        with pytest.raises(SystemExit):
            parse([command, "--help"])
    flags = set(re.findall(r"--[a-z0-9-]+", capsys.readouterr().out))
    named = {
        call.args[0].value
        for tree in SOURCES.values()
        for call in calls(tree, "Option")
        if isinstance(call.args[0], ast.Constant)
    }
    assert len(named) > 15
    assert not {flag_of(name) for name in (*named, *ABOUT)} - flags


def test_no_message_spells_out_an_argument_of_python():
    """It would reach the command's user as it is. Write `Option(name, value)`, or `by_door`."""
    # The other two are also arguments of a fit's methods, which only Python can call.
    names = [name for name in ABOUT if name not in ("features", "pairs")]
    argument = re.compile(rf"(?<![\w(-])({'|'.join(names)})=")
    found = []
    for path, tree in SOURCES.items():
        exempt = [node.value for node in ast.walk(tree) if isinstance(node, ast.Expr)]
        exempt = [node for node in exempt if isinstance(node, ast.Constant)]  # docstrings
        exempt += [node for call in calls(tree, "by_door") for node in ast.walk(call)]
        assigned = (node for node in ast.walk(tree) if isinstance(node, ast.Assign))
        for_python = (node for node in assigned if ast.unparse(node.targets[0]) == "python")
        exempt += [node for each in for_python for node in ast.walk(each)]  # on its way there
        found += [
            f"{path.parent.name}/{path.name}:{node.lineno}: {node.value}"
            for node in set(ast.walk(tree)) - set(exempt)
            if isinstance(node, ast.Constant) and argument.search(str(node.value))
        ]
    assert not found, "\n".join(sorted(found))


def test_the_terminal_is_sent_no_control_and_nothing_that_it_cannot_encode():
    stream = io.TextIOWrapper(io.BytesIO(), "cp1252", newline="")
    show("\x1b[2Jgröße\r\u202e σ\nnext", stream)
    assert stream.buffer.getvalue().decode("cp1252") == "\\x1b[2Jgröße\\r\\u202e \\u03c3\nnext\n"


def test_neither_a_cell_nor_a_heading_is_a_formula_but_numbers_stay(tmp_path):
    cells = ["=a", "+a", "-a", "@a", "\ta", " =a"]
    write_csv(pd.DataFrame({"=id": [*cells, "b\r=c"], "mean": -1.0}), tmp_path / "a.csv", print)
    written = pd.read_csv(tmp_path / "a.csv", dtype=str).to_dict("list")
    assert written == {"'=id": [*(f"'{each}" for each in cells), "b\n=c"], "mean": ["-1.0"] * 7}


def test_folders_are_safe_and_distinct():
    odd = ["../up", "..", "a/b", "a:b", "Y", "y", "CON", "nul.x", "findings.csv", "é" * 300]
    names = folder_names(["Biochem.HDL", "größe (cm)", *odd])
    assert names[:3] == ["Biochem.HDL", "größe_cm", "up"]
    assert len({name.casefold() for name in names}) == len(names)
    assert all(re.fullmatch(r"\w[\w.-]{0,70}", name) for name in names)
    assert not {"CON", "nul.x", "findings.csv"} & set(names)


def test_a_write_loses_no_file_even_if_it_fails(tmp_path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space")

    path, notes = tmp_path / "a.csv", []
    for title in ("first", "first", "second", "third"):
        write_csv(pd.DataFrame(columns=[title]), path, notes.append)
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match=r"No space.*a\.csv"):
        write_csv(pd.DataFrame(columns=["half"]), path, notes.append)
    found = {each.name: each.read_text("utf-8-sig").strip() for each in tmp_path.iterdir()}
    assert found == {"a.1.csv": "first", "a.2.csv": "second", "a.csv": "third"}
    assert len(notes) == 2
