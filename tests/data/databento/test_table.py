import databento
import orjson
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import tickcast as tc
from support.dbn import ZN_IDS, as_trades, bar, header, write, zn_roll
from tickcast.errors import DataError

pytestmark = pytest.mark.filterwarnings("ignore:The inplace keyword")


@pytest.fixture(scope="module", params=["ohlcv-1m", "trades"])
def download(request, tmp_path_factory):
    records = [bar(11, "2025-02-23T22:59", None), *zn_roll()]
    records = records if request.param == "ohlcv-1m" else as_trades(records[1:])
    return write(tmp_path_factory.mktemp("dbn") / "zn.dbn", header(request.param, ZN_IDS), *records)


@pytest.mark.parametrize("pretty", [True, False])
def test_exports_read_as_the_dbn_does(download, tmp_path, pretty):
    store, price_type = databento.DBNStore.from_file(download), "float" if pretty else "fixed"
    store.to_csv(tmp_path / "zn.csv", pretty_px=pretty, pretty_ts=pretty)
    store.to_parquet(tmp_path / "zn.parquet", price_type=price_type, pretty_ts=pretty)
    frame = store.to_df(price_type=price_type, pretty_ts=pretty)
    for source in (tmp_path / "zn.csv", tmp_path / "zn.parquet", frame):
        assert_frame_equal(tc.read(source), tc.read(download))


def test_a_download_folder_names_symbols_in_its_json_files(download, tmp_path):
    databento.DBNStore.from_file(download).to_csv(tmp_path / "zn.csv", map_symbols=False)
    result = {name: [{"d0": "2025-02-01", "d1": "2025-03-01", "s": str(i)}] for name, i in ZN_IDS.items()}
    (tmp_path / "symbology.json").write_bytes(orjson.dumps({"result": result}))
    (tmp_path / "metadata.json").write_bytes(orjson.dumps({"query": {"dataset": "GLBX.MDP3"}}))
    (tmp_path / "condition.json").write_text("[]")
    assert_frame_equal(tc.read(tmp_path), tc.read(download))
    (tmp_path / "symbology.json").write_text("{")
    with pytest.raises(DataError, match="JSON files"):
        tc.read(tmp_path)


def test_real_csv_agrees_with_dbn(shared_data):
    frame = tc.read(shared_data / "dbn/csv")
    whole = tc.read(shared_data / "dbn/es-nq-1m/*202503*")
    assert_frame_equal(
        frame, whole.filter(pl.col("series") == "NQ", pl.col("time").is_in(frame["time"].implode()))
    )


def test_the_books_columns_can_be_named_as_inputs(shared_data, download):
    (quotes,) = (shared_data / "dbn/ticks").glob("*_mbp-1_*")
    assert_frame_equal(tc.read(quotes, observed=["spread"]), tc.read(quotes))
    with pytest.raises(DataError, match="gives no 'spread': mbp-1"):
        tc.read(download, observed=["spread"])
