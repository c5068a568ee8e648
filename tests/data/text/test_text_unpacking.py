"""Compressed and archived text: whole, damaged, and far larger than it looks."""

import bz2
import gzip
import io
import lzma
import subprocess
import sys
import tarfile
import zipfile

import pytest
import zstandard

from ooc_elm import BudgetError, DataError
from ooc_elm.data.text.unpacking import open_text

TEXT = b"".join(b"%d 1:%d 7:0.5\n" % (row % 3, row * row) for row in range(20))
COMPRESSORS = {
    "gzip": gzip.compress,
    "bzip2": bz2.compress,
    "xz": lambda text: lzma.compress(text, preset=0),
    "zstd": zstandard.ZstdCompressor(write_checksum=True).compress,
}
each_compressor = pytest.mark.parametrize("compress", COMPRESSORS.values(), ids=COMPRESSORS)


def unpack(data, window_bytes=16 << 20, encoding=None):
    stream, _ = open_text(io.BytesIO(data), "data", window_bytes, lambda n_bytes: None, encoding)
    target = memoryview(bytearray(4 << 20))
    return bytes(target[: stream.readinto(target)])


def as_tar(members, tar_format=tarfile.PAX_FORMAT):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w", format=tar_format) as archive:
        for name, content in members.items():
            header = tarfile.TarInfo(name)
            header.size = len(content)
            header.type = tarfile.DIRTYPE if name.endswith("/") else tarfile.REGTYPE
            archive.addfile(header, io.BytesIO(content))
    return packed.getvalue()


def as_zip(members, method=zipfile.ZIP_DEFLATED):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", method) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return packed.getvalue()


@each_compressor
def test_every_member_is_read(compress):
    large = TEXT * 5000
    members = compress(TEXT[:7]) + compress(b"") + bytes(8) + compress(large) + bytes(4)
    assert unpack(members) == TEXT[:7] + large


@each_compressor
def test_a_cut_anywhere_is_noticed(compress):
    member = compress(TEXT)
    for size in range(1, len(member)):
        with pytest.raises(DataError, match=r"^data: .*Fetch it again"):
            unpack(member + member[:size], window_bytes=1 << 20)


@each_compressor
@pytest.mark.parametrize("position", [0, 30, -6])
def test_a_damaged_later_member_is_noticed(compress, position):
    damaged = bytearray(compress(TEXT))
    damaged[position] ^= 0x10
    with pytest.raises(DataError, match="Fetch it again"):
        unpack(compress(TEXT) + damaged)


def test_skippable_zstd_frames():
    skippable = b"\x50\x2a\x4d\x18\x03\0\0\0abc"
    assert unpack(skippable + COMPRESSORS["zstd"](TEXT) + skippable) == TEXT


def test_a_dictionary_beyond_the_budget():
    streaming = zstandard.ZstdCompressor().compressobj()
    for packed in (lzma.compress(TEXT, preset=1), streaming.compress(TEXT) + streaming.flush()):
        with pytest.raises(BudgetError, match=r"dictionary .* Raise --mem"):
            unpack(packed, window_bytes=1 << 19)


@pytest.mark.parametrize(
    "pack",
    [
        as_tar,
        lambda members: gzip.compress(as_tar(members, tarfile.GNU_FORMAT)),
        as_zip,
        lambda members: as_zip(members, zipfile.ZIP_BZIP2),
    ],
    ids=["tar", "tar.gz", "zip", "zip with bzip2"],
)
def test_archives_of_one_file(pack):
    name = "folder/" + "long" * 40
    packed = pack({"folder/": b"", "folder/._a": b"junk", name: TEXT})
    assert unpack(packed) == unpack(pack({name: gzip.compress(TEXT)})) == TEXT
    with pytest.raises(DataError, match="several files"):
        unpack(pack({"train": TEXT, "test": TEXT}))
    with pytest.raises(DataError, match="no file"):
        unpack(pack({"folder/": b""}))
    with pytest.raises(DataError, match="Fetch it again"):
        unpack((whole := pack({"a": TEXT * 30}))[: len(whole) // 2])


def test_a_tar_archive_that_is_cut_or_damaged_after_its_first_file():
    packed = as_tar({"train": TEXT, "test": TEXT})
    second = packed.index(b"test")
    for broken in (packed[: second + 100], packed[:second] + b"?" + packed[second + 1 :]):
        with pytest.raises(DataError, match="Fetch it again"):
            unpack(broken)
    with pytest.raises(DataError, match="Fetch it again"):
        unpack(as_tar({"a": TEXT}) + as_tar({"b": TEXT}))


@pytest.mark.parametrize("pack", [as_tar, as_zip])
def test_a_large_file_is_read_but_a_huge_listing_is_not(pack):
    large = b"".join(b"1 1:%d\n" % (row * 7919 % 1000003) for row in range(300_000))
    assert unpack(pack({"a": large})) == large
    with pytest.raises(DataError, match="far more than one file"):
        unpack(pack({f"{number}{'x' * 1000}/": b"" for number in range(1500)}))


@pytest.mark.parametrize("encoding", ["utf-16", "utf-32-be", "shift_jis", "iso2022_jp"])
def test_an_encoding_that_is_named(encoding):
    text = "#猫\n1 1:2\n猫"
    assert unpack(text.encode(encoding), encoding=encoding).decode() == text
    with pytest.raises(DataError, match=r"line 3: .*--encoding"):
        unpack(text.encode(encoding).removesuffix(b"\x1b(B")[:-1], encoding=encoding)


def test_a_byte_order_mark_overrules_the_encoding_named():
    assert unpack("é".encode("utf-16"), encoding="cp1252").decode() == "é"


def test_endless_wrapping():
    packed = TEXT
    for _ in range(6):
        packed = gzip.compress(packed)
    with pytest.raises(DataError, match="packed more than"):
        unpack(packed)


MEASURED = """
import sys
from ooc_elm.cli.main import main
try:
    main(sys.argv[1:])
finally:
    print(next(line for line in open("/proc/self/status") if "VmHWM" in line).split()[1])
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")
@pytest.mark.parametrize(
    ("kind", "piece", "n_pieces", "message"),
    [
        ("gzip", b"1 1:1 ", 2000, "longer than the limit"),
        ("bzip2", b"\0", 2000, "NUL bytes"),
        ("zstd", b"\n", 30, ""),
        ("xz", b"c\n", 6, ""),
    ],
)
def test_a_small_file_that_expands_stays_in_the_budget(kind, piece, n_pieces, message, tmp_path):
    compress = COMPRESSORS[kind]
    bomb = compress(b"c cost:2 qid:1 1:1\n") + compress(piece * (2**20 // len(piece))) * n_pieces
    (tmp_path / "bomb").write_bytes(bomb)
    command = [sys.executable, "-c", MEASURED, "convert", "bomb", "--mem", "100M", "--jobs", "4"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=120)
    assert message in done.stderr and done.returncode == bool(message), done.stderr
    assert int(done.stdout.split()[-1]) <= 100 * 1024
