"""Up-sampling and samples, within one source."""

import itertools
from collections import defaultdict

import numpy as np
import pyarrow as pa
import pytest

from changing.counting import epoch_of
from making import write
from tokenlane import ConfigError, Loader, Source

TIMES = "case score when 4 then 7 when 3 then 2.5 when 2 then 1 when 1 then 0.25 else 0 end"


def numbered(path, documents, length, first=0, **options):
    """Each document is its number, again and again. Its score is that modulo 5."""
    numbers = np.arange(first, first + documents, dtype=np.int32)
    ids = pa.FixedSizeListArray.from_arrays(np.repeat(numbers, length), length)
    return write(
        path, {"input_ids": ids.cast(pa.list_(pa.int32())), "score": numbers % 5}, **options
    )


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    return [
        numbered(folder / f"{it}.parquet", 5000, 1, 5000 * it, row_group_size=500)
        for it in range(2)
    ]


def test_each_document_has_its_copies(small):
    copies = epoch_of(Source(small, times=TIMES))
    by_score = [[copies[it] for it in range(score, 10_000, 5)] for score in range(5)]
    assert list(map(set, by_score)) == [{0}, {0, 1}, {1}, {2, 3}, {7}]
    assert np.mean(by_score, axis=1) == pytest.approx([0, 0.25, 1, 2.5, 7], abs=0.03)
    alone = epoch_of(Source(small[1], times=TIMES))
    assert alone == {number: it for number, it in copies.items() if number >= 5000}


def test_copies_lie_as_far_apart_as_in_a_perfect_shuffle(small):
    loader = Loader(Source(small, times=2), 1, 100, packing="rows", block_tokens=50, lanes=16)
    steps = defaultdict(list)
    for batch in loader:
        for number in np.asarray(batch.tokens).ravel().tolist():
            steps[number].append(batch.step)
    gaps = np.diff(list(steps.values())) / len(loader)
    assert gaps.mean() > 0.3 and (gaps < 0.02).mean() < 0.06  # A shuffle has 1/3 and 0.04.


def test_the_rows_of_long_documents_lie_as_far_apart_as_with_no_times(tmp_path):
    path = numbered(tmp_path / "a.parquet", 200, 1024, row_group_size=8)

    def spread(**more):
        """The mean share of the epoch between a document's first row and its last."""
        loader, steps = Loader(Source(path, **more), 16, 50, block_tokens=2048, lanes=4), {}
        for batch in loader:
            for number in np.asarray(batch.tokens)[:, 0].tolist():
                steps.setdefault(number, []).append(batch.step)
        return np.mean([np.ptp(it) for it in steps.values()]) / len(loader)

    assert spread(times=1) > 0.95 * spread() > 0.7


def test_copies_take_no_more_reads_than_visits_do(tmp_path):
    path = numbered(tmp_path / "a.parquet", 2**13, 64, row_group_size=256, use_dictionary=False)

    def bytes_read(**more):
        loader = Loader(
            Source(path, max_epochs=1, **more),
            64,
            16,
            block_tokens=2**12,
            lanes=4,
            memory_budget="1MiB",
        )
        before = loader.stats.bytes_read
        assert sum(1 for _ in loader.stream())
        return loader.stats.bytes_read - before

    assert bytes_read(times="score") < 1.3 * bytes_read()


@pytest.mark.parametrize(
    ("times", "said"),
    [
        ("case when score > 0 then 2 end", "row 0: times gives no number"),
        ("score - 1", "row 0: times gives -1"),
        ("score * 20", "row 4: times gives 80"),
        (0, "above 0"),
        (65, "up to 64"),
    ],
)
def test_times_that_is_no_count_is_refused(small, times, said):
    with pytest.raises(ConfigError, match=said):
        Loader(Source(small, times=times), 8, 1)


def test_a_fraction_is_even_and_part_of_any_larger_one(small):
    samples = [epoch_of(Source(small, fraction=it)).keys() for it in (0.02, 0.1, 0.5, 1)]
    assert list(map(len, samples)) == [200, 1000, 5000, 10_000]
    assert all(one < other for one, other in itertools.pairwise(samples))
    assert np.bincount(np.array([*samples[1]]) // 500) == pytest.approx(50, abs=3)
    assert {it % 5000 for it in samples[1] if it < 5000} != {
        it % 5000 for it in samples[1] if it >= 5000
    }


def test_a_fraction_leaves_the_holdout_as_it_is(small):
    proxy, whole = Source(small, fraction=0.3, holdout=0.1), Source(small, holdout=0.1)
    assert epoch_of(proxy.held_out()) == epoch_of(whole.held_out())
    assert epoch_of(proxy) == epoch_of(whole) & epoch_of(Source(small, fraction=0.3))


def test_a_fraction_reads_about_its_share(tmp_path):
    path = numbered(tmp_path / "a.parquet", 2**15, 512, row_group_size=256, use_dictionary=False)

    def bytes_read(**more):
        job = {"repeat": False, "visits": 1, "stored_targets": False}  # It then takes no samples.
        loader = Loader(Source(path, **more), 512, 64, cache_dir=tmp_path, **job)
        assert sum(1 for _ in loader)
        return loader.stats.bytes_read

    assert bytes_read(fraction=0.1) < 0.15 * bytes_read()


def test_a_proxy_has_the_big_runs_mix_and_repeats(small):
    def epochs(fraction):
        weights = {"a": 1, "b": 9}
        sources = {
            name: Source(it, weights[name], fraction=fraction)
            for name, it in zip("ab", small, strict=True)
        }
        loader = Loader(sources, 10, 10)
        loader.seek(int(200 * fraction))
        return loader.stats.epochs

    assert epochs(0.1) == pytest.approx(epochs(1), rel=0.01)
