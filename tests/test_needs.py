import pytest

import needs


def test_in_ci_a_corpus_that_is_named_must_be_whole(tmp_path, monkeypatch):
    monkeypatch.setenv("CI", "true")
    monkeypatch.setenv("TOKENLANE_CORPUS", str(tmp_path))
    for part in ("writers", "formats", "public"):
        with pytest.raises(pytest.fail.Exception, match=f"{part}/expected.json"):
            needs.corpus()
        (tmp_path / part).mkdir()
        (tmp_path / part / "expected.json").touch()
    assert needs.corpus() == tmp_path
