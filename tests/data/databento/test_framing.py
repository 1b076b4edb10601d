from compression import zstd

import numpy as np
import pytest

from support.dbn import ZN_IDS, encode, header, write, zn_roll
from tickcast.data.databento.files import read_dbn
from tickcast.data.databento.framing import Framer, Run, is_dbn
from tickcast.data.report import Report
from tickcast.errors import DataError

HEADER, RECORDS = bytes(header("ohlcv-1m", ZN_IDS)), zn_roll()[:30]
BODY = encode(*RECORDS)


def records_of(data, piece=1 << 20):
    framer = Framer("x")
    items = [item for i in range(0, len(data), piece) for item in framer.feed(data[i : i + piece])]
    framer.finish()
    return b"".join(item.data for item in items if isinstance(item, Run))


@pytest.mark.parametrize("piece", [1, 7, 1000])
@pytest.mark.parametrize("pack", [bytes, zstd.compress])
def test_streams_in_a_row_in_pieces_of_any_size(piece, pack):
    assert records_of(pack(HEADER + BODY) + pack(HEADER) + pack(BODY), piece) == 2 * BODY


def test_a_plain_stream_cut_anywhere_but_between_records_is_refused():
    data = HEADER + BODY
    for cut in set(range(len(data))) - set(range(len(HEADER), len(data), len(bytes(RECORDS[0])))):
        with pytest.raises(DataError, match=r"truncated|empty"):
            records_of(data[:cut])


def test_zstd_cut_anywhere_is_refused():
    compressor = zstd.ZstdCompressor(options={zstd.CompressionParameter.checksum_flag: 1})
    # Blocks that end between records are the cuts that other readers miss.
    blocks = [compressor.compress(bytes(item), compressor.FLUSH_BLOCK) for item in (HEADER, *RECORDS)]
    data = b"".join(blocks) + compressor.flush()
    assert records_of(data) == BODY
    for cut in range(len(data)):
        with pytest.raises(DataError, match=r"truncated|empty"):
            records_of(data[:cut])


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (BODY, "fragment of ohlcv-1m"),
        (b"time,open,high\n", "not DBN"),
        (HEADER + bytes(56), "damaged"),
        (b"DBN\x09" + HEADER[4:], "header that cannot be read"),
    ],
    ids=["fragment", "text", "zeros", "newer"],
)
def test_foreign_bytes_are_named(data, cause):
    with pytest.raises(DataError, match=cause):
        records_of(data)


def test_random_damage_reads_or_raises_a_data_error(tmp_path):
    random, refused = np.random.default_rng(0), 0
    for _ in range(600):
        data = bytearray(HEADER + BODY)
        data[random.integers(len(data))] = random.integers(256)
        try:
            read_dbn([write(tmp_path / "x.dbn", data)], None, Report())
        except DataError:
            refused += 1
    assert 0 < refused < 600


def test_dbn_is_known_by_its_bytes(tmp_path):
    assert is_dbn(write(tmp_path / "a", HEADER))
    assert is_dbn(write(tmp_path / "a.zst", HEADER))
    assert not is_dbn(write(tmp_path / "a.csv.zst", b"DBN,time\n"))


def test_a_file_that_expands_beyond_reason_is_refused_early():
    compressor, block, taken = zstd.ZstdCompressor(), bytes(RECORDS[0]) * 20_000, 0
    data = b"".join(
        [compressor.compress(HEADER), *map(compressor.compress, [block] * 100), compressor.flush()]
    )
    with pytest.raises(DataError, match="expands to over 256 times"):
        for item in Framer("x").feed(data):
            taken += len(item.data) if isinstance(item, Run) else 0
    assert taken < 25 << 20
