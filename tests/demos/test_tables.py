import json
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from corgail_lightning import UserError, load_demos

HEADER = ["episode", "obs_0", "obs_1", "action", "reward", "terminated"]
ROWS = [
    ["a", "0.5", "-1.25", "1", "1", "False"],
    ["a", "1.5", "2e-1", "0", "2", "True"],
    ["b", "2.5", "3", "1", "4", "False"],
]


def load(text, encoding="utf-8", **options):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "demos.CSV").write_bytes(text.encode(encoding))
        return load_demos(Path(folder, "demos.CSV"), **options)


@settings(max_examples=150)
@given(
    separator=st.sampled_from([",", ";", "\t", "|", " ", "   ", ", "]),
    decimal=st.sampled_from(".,"),
    case=st.sampled_from([str.lower, str.upper, str.title]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    newline=st.sampled_from(["\n", "\r\n", "\r"]),
    title=st.sampled_from([[], ["Démonstrations, 2 May"], ["# exported 2026", ""]]),
    blank=st.sampled_from([None, "", "empty cells"]),
    quoted=st.booleans(),
    trailing=st.booleans(),
    order=st.permutations(range(6)),
)
def test_a_table_reads_the_same_however_it_was_saved(
    separator, decimal, case, encoding, newline, title, blank, quoted, trailing, order
):
    def line(cells):
        cells = [case(cells[index]).replace(".", decimal) for index in order]
        quote = quoted or (decimal == "," and "," in separator)
        return separator.join(f'"{c}"' if quote else c for c in cells) + separator * trailing

    lines = [*title, line(HEADER), *map(line, ROWS)]
    if blank is not None:
        lines.insert(-1, separator * 5 if blank else "")
    demos = load(newline.join(lines), encoding)
    assert demos.observations.tolist() == [[0.5, -1.25], [1.5, 0.2], [2.5, 3]]
    assert demos.actions.tolist() == [1, 0, 1]
    assert (demos.returns.tolist(), demos.terminated.tolist()) == ([3, 4], [True, False])


def test_options_name_the_columns():
    text = "Run;Angle (rad);Speed;Torque\n1;0,5;1;2\n2;1,5;3;4\n"
    with pytest.raises(UserError, match="observations cannot be told among"):
        load(text)
    columns = {"observations": ["speed", "angle (rad)"], "actions": "torque", "episode": "run"}
    demos = load(text, columns=columns)
    assert (demos.observations.tolist(), len(demos)) == ([[1, 0.5], [3, 1.5]], 2)
    demos = load("0.5 1 2\n1.5 3 4\n", columns={"observations": [0, 1], "actions": [-1]})
    assert (demos.observations.tolist(), demos.actions.tolist()) == ([[0.5, 1], [1.5, 3]], [2, 4])


def test_next_observations_and_notes_are_left_out_and_a_step_counter_marks_episodes():
    demos = load("step,s10,s2,next_obs_0,a0,note\n0,1,2,9,0,ok\n1,3,4,9,1,\n0,5,6,9,0,ok\n")
    assert demos.observations.tolist() == [[2, 1], [4, 3], [6, 5]]
    assert demos.lengths.tolist() == [2, 1]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no rows"),
        ("obs,action\n", "no rows"),
        ("obs,action\n1,0\n\nn/a,1\n", "'n/a' on line 4, in column 'obs'"),
        ("obs,action\n1,0\n#N/A,1\n", "'#N/A' on line 3"),
        ("obs,action\n1,0\n,1\n", "'' on line 3"),
        ("obs,action\n1,0\n1,5,1\n", "Line 3 has 3 cells, not 2"),
        ("obs,action\n0,5,0\n1,5,1\n", "Line 2 has 3 cells, not 2"),
        ("obs;action\n1.234;0\n0,5;1\n", "decimal mark is ambiguous"),
        ("obs,obs,action\n1,2,0\n", "same name"),
        ("episode,obs,action\n1,1,0\n,2,1\n", "episode is missing"),
    ],
)
def test_what_is_ambiguous_or_wrong_is_named(text, message):
    with pytest.raises(UserError, match=message):
        load(text)


@pytest.mark.parametrize("header", ["", "x y\n", "Recorded today\nx y\n", "0 1\n"])
def test_a_pair_of_files_with_or_without_headers(header):
    Path("observations.csv").write_text(f"{header}0.5 1\n1.5 3\n")
    Path("actions.csv").write_text("1\n0\n")
    demos = load_demos(".")
    assert demos.observations.tolist() == [[0.5, 1], [1.5, 3]]
    assert np.ravel(demos.actions).tolist() == [1, 0]


def test_a_first_one_hot_row_is_not_taken_for_a_header():
    Path("observations.csv").write_text("0.5 1\n1.5 3\n")
    Path("actions.csv").write_text("0 1\n1 0\n")
    assert load_demos(".").actions.tolist() == [[0, 1], [1, 0]]


def test_a_bad_first_row_is_not_taken_for_a_header():
    Path("observations.csv").write_text("x,y\nn/a,1\n1.5,3\n2.5,4\n")
    Path("actions.csv").write_text("1\n0\n")
    with pytest.raises(UserError, match="'n/a' on line 2, in column 'x'"):
        load_demos(".")


@pytest.mark.parametrize("title", ["sep=,\n", "Run of 2 May,\n,\n"])
def test_a_padded_title_is_no_header(title):
    Path("observations.csv").write_text(f"{title}0.5,1\n1.5,3\n")
    assert load_demos(".").observations.tolist() == [[0.5, 1], [1.5, 3]]


@pytest.mark.parametrize(
    "cell",
    ["[0.5, -1]", "[ 0.5 -1. ]", "[0,5; -1]", "(0.5, -1)", "[0.5\n -1.]", "tensor([0.5, -1])"],
)
def test_cells_that_hold_lists(cell):
    demos = load(f'state,action\n-,N m\n"{cell}",1\n"{cell}",2\n')
    assert (demos.observations.tolist(), demos.actions.tolist()) == ([[0.5, -1]] * 2, [1, 2])
    with pytest.raises(UserError, match=r"no list of 2 numbers in '\[1\]'"):
        load(f'state,action\n"{cell}",1\n"[1]",2\n')


def test_an_accountants_negative_is_no_list():
    with pytest.raises(UserError, match=r"no number in '\(0.5\)' on line 2"):
        load("obs,action\n(0.5),1\n(0.7),1\n")


def test_flags_of_padding_and_names_are_no_observations():
    demos = load("state_x,state_y,state_is_pad,action,action_name\n1,2,False,0,left\n")
    assert (demos.observations.tolist(), demos.actions.tolist()) == ([[1, 2]], [0])


@given(
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    newline=st.sampled_from(["\n", "\r\n", "\r", ",\n", "\n\n"]),
    title=st.sampled_from(["", "Démonstrations\n\n", "# exported\n", "```json\n"]),
    case=st.sampled_from([str.lower, str.title]),
    spelled=st.sampled_from([float, str]),
)
def test_json_lines_read_the_same_however_they_were_saved(encoding, newline, title, case, spelled):
    steps = [{case("obs"): [n, 0.5], case("action"): spelled(n), "done": n == 1} for n in range(3)]
    with tempfile.TemporaryDirectory() as folder:
        text = title + newline.join(map(json.dumps, steps))
        (path := Path(folder, "d.JSONL")).write_bytes(text.encode(encoding))
        demos = load_demos(path)
    assert (demos.lengths.tolist(), demos.actions.tolist()) == ([2, 1], [0, 1, 2])
    assert demos.observations[:, 1].tolist() == [0.5] * 3


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no JSON"),
        ('{"obs": [1], "action": 1}\n{"obs": [1', "not valid JSON.*line 2"),
        ('{"obs": [[1, 2], [3, "n/a"]]}', r"'n/a', at obs\[1, 1\]"),
        ('{"obs": [[1, 2], [3, null]]}', r"obs\[1\]\[1\] has no value"),
        ('{"obs": [[1, 2], [3]], "actions": [0, 1]}', "rows differ in width"),
    ],
)
def test_bad_json_is_explained(text, message):
    Path("d.json").write_text(text)
    with pytest.raises(UserError, match=message):
        load_demos("d.json")


@pytest.mark.parametrize("way", ["csv", "columns", "index", "records", "split", "table"])
def test_whatever_pandas_writes(way):
    wide = np.random.default_rng(0).normal(size=(3, 40))
    frame = pd.DataFrame({"done": [0, 1, 1], "action": list(wide[:, :1]), "obs": list(wide)})
    frame.to_csv("d.csv") if way == "csv" else frame.to_json("d.json", orient=way)
    demos = load_demos("d.csv" if way == "csv" else "d.json")
    assert demos.lengths.tolist() == [2, 1]
    assert np.allclose(demos.observations, wide)
    assert np.allclose(demos.actions, wide[:, :1])
