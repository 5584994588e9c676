"""What a `where` can see and what it is refused."""

import datetime
import math
import os
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pytest
from scored_rows import numbers_in, scored  # noqa: F401

import needs
from making import documents, python, write
from tokenlane import ConfigError, Source, _core
from tokenlane._catalog.catalog import Catalog
from tokenlane._selection.columns import FileColumns
from tokenlane._selection.where import Conditions
from tokenlane._storage.access import Access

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
        ("score >= 3 & year == 1", "needs AND or OR|use AND"),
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


@pytest.fixture(scope="module")
def measured(tmp_path_factory):
    scores = [4.0, math.nan, 1.0, None, math.inf]
    columns = {
        "input_ids": documents([2] * 5),
        "score": scores,
        "single": pa.array(scores, pa.float32()),
        "half": np.array([4, math.nan, 1, 0, math.inf], np.float16),
        "text": ["4", "nan", "1", None, "inf"],
        "meta": [{"score": it} for it in scores],
        "votes": [[0.0, it] for it in scores],
        "hits": [4, 0, 1, None, 1],
        "tries": [1, 0, 1, 1, 0],
        "day": [datetime.date(2020 + it, 1, 1) for it in range(5)],
    }
    return write(tmp_path_factory.mktemp("measured") / "a.parquet", columns)


@pytest.mark.parametrize(
    ("where", "wanted"),
    [
        *(
            (f"{it} >= 3", [0, 4])
            for it in ("score", "single", "half", "text::DOUBLE", "meta.score", "votes[2]")
        ),
        ("hits / tries > 3", [0, 4]),
        ("3 < score * 2", [0, 4]),
        ("NOT score < 3", [0, 4]),
        ("score < 3", [2]),
        ("score NOT BETWEEN 2 AND 5", [2, 4]),
        ("2 BETWEEN 0 AND score", [0, 4]),
        ("len([it FOR it IN votes IF it > 3]) > 0", [0, 4]),
        ("isnan(score)", [1]),
        ("score != 4", [1, 2, 4]),
        ("score >= 3 OR isnan(score)", [0, 1, 4]),
        ("day >= '2023-01-01' AND meta >= {'score': 5} AND text > 'a'", [4]),
    ],
)
def test_nan_meets_no_threshold(measured, where, wanted):
    assert chosen_by(measured, where) == wanted


def test_numbers_are_floats_and_keep_their_nulls(measured):
    storage = _core.Storage()
    (indexed,) = Catalog(Access(None, None), [str(measured)], [(None, _core.Role.TOKENS)]).files
    file = FileColumns(storage, indexed, {})
    conditions = Conditions(["hits > 1"], ["CASE WHEN score >= 3 THEN 2 ELSE 0.5 END", "hits"])
    (table,) = file.tables(conditions.columns(file), np.full(5, 2))
    met, cases, hits = (it.to_pylist() for it in conditions.evaluate(table, file))
    assert met == [True, False, False, False, False]
    assert (cases, hits) == ([2, 0.5, 0.5, 0.5, 2], [4, 0, 1, None, 1])
    with pytest.raises(ConfigError, match="times='hits > 1' gives BOOLEAN, not a number"):
        Conditions([], ["hits > 1"]).columns(file)


def test_a_column_is_the_one_that_is_spelt_so(tmp_path):
    columns = {
        "Score": [1, 0, 0],
        "score": [0, 1, 0],
        "meta": [{"A": it, "a": -it} for it in range(3)],
    }
    write(tmp_path / "SCORE=1" / "a.parquet", {"input_ids": documents([2] * 3), **columns})
    for where, wanted in {
        "Score = 1": [0],
        '"score" = 1': [1],
        "SCORE > Score + score": [2],
        "struct_extract_at(meta, 2) = -1": [1],
    }.items():
        assert chosen_by(tmp_path, where) == wanted
    for where, cause in {
        "sCore = 1": "sCore.* not found",
        "meta.a = 1": "cannot tell the fields",
        "meta['a'] = 1": "cannot tell the fields",
    }.items():
        with pytest.raises(ConfigError, match=cause):
            chosen_by(tmp_path, where)


def test_the_machines_calendar_and_time_zone_change_nothing(scored, tmp_path, monkeypatch):
    monkeypatch.setenv("LC_ALL", "th_TH.UTF-8")
    monkeypatch.setenv("TZ", "Asia/Tokyo")
    code = """
        import sys, tokenlane
        source = tokenlane.Source(sys.argv[1], where="seen < '2020-01-04' AND year(seen) = 2020")
        print(len(tokenlane.Documents(source, cache_dir=sys.argv[2])))
    """
    assert python(code, scored, tmp_path) == "3\n"


@pytest.mark.parametrize("raised", ["KeyboardInterrupt", "SystemExit"])
def test_what_a_signals_handler_raises_gets_through_a_slow_condition(tmp_path, raised):
    code = f"""
        import signal, sys, tokenlane
        def handle(_, frame):
            if frame.f_code.co_name == "evaluate":
                signal.setitimer(signal.ITIMER_REAL, 0)
                raise {raised}
        signal.signal(signal.SIGALRM, handle)
        signal.setitimer(signal.ITIMER_REAL, 0.1, 0.1)
        try:
            slow = "sha256(repeat(_row::TEXT, 100)) > '1'"
            tokenlane.Documents(tokenlane.Source(sys.argv[1], where=slow))
        except {raised}:
            print("stopped")
    """
    assert python(code, write(tmp_path / "a.parquet", [[1]] * 200_000)) == "stopped\n"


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
