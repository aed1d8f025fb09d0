"""Advice names the command's flags, and a user's text stays text."""

import ast
import inspect
import io
import re

import pandas as pd
import pytest

from kit._checks import wording
from kit._command.advice import IN_FLAGS, Advice, flags_in, in_flags
from kit._command.main import main
from kit._command.outputs import folder_names, keeping, write_csv
from kit._command.terminal import show


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ('Pass missing="drop", or narrow features=.', "Pass --missing drop, or narrow --features."),
        (
            "with random=kit.Random('id', slopes=['day', \"it's\"]).",
            "with --slopes 'id' 'day' \"it's\".",
        ),
        ("triples=True needs prior=kit.SpikeAndSlab()", "--triples needs --prior spike-and-slab"),
        ("or pass random=kit.Kinship().", "or pass --kinship."),
        ("was written for seed=0, not 1.", "was written for --seed 0, not 1."),
        ("time_limit=5 ran out", "--time-limit 5 ran out"),
        ("time_limit=5 is too short for", "--time-limit 5 is too short for"),
        ("family='gausian' is not one", "--family gausian is not one"),
        ("X's index, in features=, is X's.", "X's index, in --features, is X's."),
    ],
)
def test_advice_is_in_flags(message, expected):
    assert in_flags(message) == expected


@pytest.mark.parametrize(
    "message",
    [
        "column 'missing=\"drop\"' has 'curves=True' and 'fit.findings()'.",
        "family=Smith × seed=3 and event=1 differ from method=map.",  # levels of categories
    ],
)
def test_names_that_look_like_arguments_are_left_alone(message):
    assert in_flags(message) == message


def test_a_script_is_not_advised_to_use_a_flag_that_it_lacks():
    advice = Advice(flags={"--squares"})
    assert advice("curves=True or squares=True") == "curves=True or --squares"


def test_every_flag_in_the_advice_exists(capsys):
    for command in ("fit", "predict"):
        with pytest.raises(SystemExit):
            main([command, "--help"])
    named = flags_in(" ".join(each for each in IN_FLAGS.values() if "\\" not in each))
    assert len(named) > 15 and named <= flags_in(capsys.readouterr().out)


def test_no_caveat_leaves_the_user_with_python():
    """A new remedy that fails here needs a rule in `IN_FLAGS`."""
    tree = ast.parse(inspect.getsource(wording))
    parts = [node.values for node in ast.walk(tree) if isinstance(node, ast.JoinedStr)]
    skipped = {id(each) for own in parts for each in own}
    skipped |= {id(node.value) for node in ast.walk(tree) if isinstance(node, ast.Expr)}
    texts = [
        node.value
        for node in ast.walk(tree)
        if isinstance(node, ast.Constant) and id(node) not in skipped
    ]
    texts += [
        "".join(e.value if isinstance(e, ast.Constant) else "a" for e in own) for own in parts
    ]
    python = re.compile(r"\w=|\bkit\.\w|\bfit\.\w")
    with_python = [each for each in texts if isinstance(each, str) and python.search(each)]
    assert len(with_python) > 20
    left = [in_flags(each.replace("(a, slopes=a)", "('a', slopes=['a'])")) for each in with_python]
    assert not [each for each in left if python.search(each) and "Python" not in each]


def test_the_terminal_is_sent_no_control_and_nothing_that_it_cannot_encode():
    stream = io.TextIOWrapper(io.BytesIO(), "cp1252", newline="")
    show("\x1b[2Jgröße\r\u202e σ\nnext", stream)
    assert stream.buffer.getvalue().decode("cp1252") == "\\x1b[2Jgröße\\r\\u202e \\u03c3\nnext\n"


def test_neither_a_cell_nor_a_heading_is_a_formula(tmp_path):
    write_csv(pd.DataFrame({"=id": ["@a", "b"], "mean": [-1.0, 2.0]}), tmp_path / "a.csv")
    lines = (tmp_path / "a.csv").read_text(encoding="utf-8-sig").splitlines()
    assert lines == ["'=id,mean", "'@a,-1.0", "b,2.0"]


def test_folders_are_safe_and_distinct():
    odd = ["../up", "..", "a/b", "a:b", "Y", "y", "CON", "nul.x", "findings.csv", "é" * 300]
    names = folder_names(["Biochem.HDL", "größe (cm)", *odd])
    assert names[:3] == ["Biochem.HDL", "größe_cm", "up"]
    assert len({name.casefold() for name in names}) == len(names)
    assert all(re.fullmatch(r"\w[\w.-]{0,70}", name) for name in names)
    assert not {"CON", "nul.x", "findings.csv"} & set(names)


def test_a_write_loses_no_file_even_if_it_fails(tmp_path):
    path, notes = tmp_path / "a.csv", []
    for text in ("first", "first", "second", "third"):
        with keeping(path, notes.append) as new:
            new.write_text(text)
    with pytest.raises(OSError), keeping(path, notes.append) as new:
        new.write_text("half")
        raise OSError
    found = {each.name: each.read_text() for each in tmp_path.iterdir()}
    assert found == {"a.1.csv": "first", "a.2.csv": "second", "a.csv": "third"}
    assert len(notes) == 2
