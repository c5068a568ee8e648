"""The writer behind a store, with and without the system's cache."""

import errno
import io
import os
from contextlib import closing

import numpy as np
import pytest

import ooc_elm
from ooc_elm.data.store.sink import WIDE_SINK_BYTES, Sink
from ooc_elm.data.text import reader

DATA = np.random.default_rng(0).bytes(3_500_001)


class Choosy(io.FileIO):
    """Fails once, on the second write."""

    n_writes, code = 0, None

    def write(self, data):
        self.n_writes += 1
        if self.n_writes == 2 and self.code:
            raise OSError(self.code, os.strerror(self.code))
        return super().write(data)


def stream(path, direct, code=None):
    with Choosy(path, "w+") as file, closing(Sink(file, path)) as sink:
        file.code = code
        if direct:
            sink.bypass_cache()
        for start in range(0, len(DATA), 777_777):
            sink.write(DATA[start : start + 777_777])
        sink.finish()
        file.write(b"end")


@pytest.mark.parametrize("direct", [False, True])
def test_every_byte_arrives_in_order_or_the_failure_is_named(direct, tmp_path):
    stream(tmp_path / "out", direct)
    assert (tmp_path / "out").read_bytes() == DATA + b"end"
    with pytest.raises(ooc_elm.OutputError, match="out"):
        stream(tmp_path / "out", direct, errno.ENOSPC)


def test_a_store_is_the_same_without_the_cache(tmp_path, monkeypatch):
    text = tmp_path / "a.svm"
    text.write_text("".join(f"{row % 3} 1:{row} 5:0.5\n" for row in range(400_000)))
    ooc_elm.convert(text, tmp_path / "cached.h5", mem="8G").close()
    monkeypatch.setattr(reader, "_CACHED_TEXT_BYTES", 0)
    ooc_elm.convert(text, tmp_path / "direct.h5", mem="8G").close()
    assert (tmp_path / "cached.h5").read_bytes() == (tmp_path / "direct.h5").read_bytes()
    assert (tmp_path / "direct.h5").stat().st_size > WIDE_SINK_BYTES
