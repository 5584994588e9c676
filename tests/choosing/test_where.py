"""What a `where` can see and what it is refused."""

import os
import subprocess
import sys

import pytest
from scored_rows import numbers_in, scored  # noqa: F401

import needs
from tokenlane import ConfigError, Source
from tokenlane._selection.where import Conditions

# ruff: noqa: F811

duckdb = needs.module("duckdb")


def chosen_by(folder, where):
    return numbers_in(Source(folder, where=where))


def short(value):
    return str(value)[:40]


MANY_IDS = tuple(range(598, 10_598))


@pytest.mark.parametrize(
    ("where", "wanted"),
    [
        ("year = 2024 AND score < 2", [400, 401]),
        ("_row = 7;", [7, 307]),
        ("_file LIKE '%2023%' AND SCORE = 199 -- a note", [199]),
        ("meta.lang = 'it''s' AND _row < 3", [0, 2, 300, 302]),
        ("CASE WHEN score = 5 THEN true END", [5, 205, 405]),
        ("list_contains(input_ids, 17000)", [17]),
        ("score + 2 - _row % 2 = 2", [0, 1, 200, 201, 400, 401]),
        ("year(seen) = 2020 AND strftime(seen + INTERVAL 1 DAY, '%m-%d') = '01-05'", [3]),
        ("hash(_row) = hash(7::BIGINT)", [7, 307]),
        (f"id::INT IN {MANY_IDS}", [598, 599]),
        (" + ".join(["_row"] * 100) + " = 700", [7, 307]),
    ],
    ids=short,
)
def test_what_where_can_see(scored, where, wanted):
    assert chosen_by(scored, where) == wanted


@pytest.mark.parametrize(
    ("where", "cause"),
    [
        ("scor > 1", "scor"),
        ("score >", "syntax"),
        ("score", "not true or false"),
        ("random() < 0.5", "calls random"),
        ("len(uuid()::TEXT) > 1", "calls uuid"),
        ("now() > '2020-01-01'", "calls now"),
        ("today() > '2020-01-01'", "calls today"),
        ("current_date > '2020-01-01'", "calls current_date"),
        ("age(seen) > INTERVAL 1 DAY", "calls age"),
        ("pg_postmaster_start_time() > seen", "calls pg_postmaster_start_time"),
        ("current_setting('threads') > 1", "calls current_setting"),
        ("id IN (SELECT id FROM 'other.csv')", "no query"),
        ("columns(*) IS NOT NULL", "no query"),
        ("#1 > 0", "no query"),
        ("score > 1; SELECT 1", "is wrong"),
        ("score > 1 FROM 'other.csv'", "is wrong"),
        ("score > 1 WHERE score < 5", "is wrong"),
        ("score > 1) OR (true", "is wrong"),
        ("score > $1", "no query"),
        ("sum(score) > 1", "aggregate"),
        ("row_number() OVER () > 1", "window"),
        (f"row_ IN {MANY_IDS}", "row_"),
        ("x" * 50_000, "is wrong"),
        (f"score > '{'x' * 50_000}", "is wrong"),
        (" + ".join(["_row"] * 600), "depth|deep|not true or false"),
        (" + ".join(["_row"] * 5000) + " > 0", "depth|deep"),
        ("(" * 50_000 + "true" + ")" * 50_000, "is wrong"),
    ],
    ids=short,
)
def test_a_wrong_where_is_told_shortly_with_the_columns(scored, where, cause):
    listed = "Its columns are input_ids.*score.*year"
    with pytest.raises(ConfigError, match=rf"(?i)where=.*({cause}).*{listed}") as caught:
        chosen_by(scored, where)
    assert len(str(caught.value).replace(str(scored), "")) < 1000


def test_a_value_that_fails_is_told_shortly(scored):
    with pytest.raises(ConfigError, match=r"fails on its values.*TRY") as caught:
        chosen_by(scored, "repeat(id || 'x', 10000)::INT > 0")
    assert len(str(caught.value).replace(str(scored), "")) < 1000


def test_the_database_is_sealed(tmp_path):
    """Should a query ever get past the checks."""
    (tmp_path / "note.txt").write_text("a")
    database = Conditions([])._database
    with pytest.raises(duckdb.PermissionException):
        database.execute(f"FROM read_text('{tmp_path}/note.txt')").fetchall()
    for name in ("autoinstall_known_extensions", "autoload_known_extensions"):
        assert database.execute(f"SELECT current_setting('{name}')").fetchall() == [(False,)]
        with pytest.raises(duckdb.InvalidInputException, match="locked"):
            database.execute(f"SET {name} = true")


@pytest.mark.full
@pytest.mark.parametrize("release", ["duckdb==1.3.0", "duckdb"])
def test_all_this_holds_from_the_oldest_duckdb_to_the_newest(release, tmp_path):
    pip = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target", tmp_path]
    subprocess.run([*pip, release], check=True)
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", __file__],
        env=os.environ | {"PYTHONPATH": str(tmp_path)},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout[-6000:]
