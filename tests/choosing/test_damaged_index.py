"""A run's index with a byte changed is refused by name, or gives the same batches."""

from making import quiet_loader, take
from tokenlane import ConfigError, DataError, Source


def test_no_byte_of_the_zip_files_own_records_gives_another_error_or_batch(small, tmp_path):
    def batches(**index):
        source = Source(small.folder, holdout=0.3)
        with quiet_loader(source, seq_len=8, batch_size=2, lanes=2, threads=1, **index) as loader:
            if not index:
                loader.save_index(path)
            return take(loader, 2)

    path = tmp_path / "run.index"
    expected, whole, refused = batches(), path.read_bytes(), 0
    for at in range(whole.index(b"PK\x01\x02"), len(whole)):
        for bit in (1, 8):  # In a member's flags, 1 is encryption. As its method, 8 is deflate.
            path.write_bytes(whole[:at] + bytes([whole[at] ^ bit]) + whole[at + 1 :])
            try:
                assert batches(index=path) == expected
            except (ConfigError, DataError) as error:
                assert str(path) in str(error)
                refused += 1
    assert refused > 50
