"""Print the next bar's 90% band for live futures, through Databento's own client.

    export DATABENTO_API_KEY=...
    python examples/databento_live.py es.safetensors ES.FUT --history 'glbx-mdp3-*.dbn.zst'

The model must be one of 1-minute bars. `tickcast stream --live` adds reconnection and snapshots.
"""

import argparse

import databento

import tickcast as tc


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model")
    parser.add_argument("symbols", nargs="+", help="parent symbols, such as ES.FUT")
    parser.add_argument("--history", nargs="+", help="recent bars to warm up on")
    parser.add_argument("--gateway", help="a host other than Databento's")
    parser.add_argument("--port", type=int, default=13000)
    arguments = parser.parse_args()

    stream = tc.load(arguments.model).stream(history=arguments.history)
    low, high = stream.levels.index(0.05), stream.levels.index(0.95)

    def show(record: databento.DBNRecord) -> None:
        if isinstance(record, databento.ErrorMsg):
            client.stop()  # the gateway stays open after some errors, such as an unknown symbol
        for update in stream.on_record(record):
            if update.quantiles is not None:
                band = update.quantiles[0]
                print(f"{update.contract} {band[low]:.2f} to {band[high]:.2f} ({update.status})", flush=True)

    client = databento.Live(gateway=arguments.gateway, port=arguments.port)
    # The replay covers the time since the history ends; the stream skips what it already holds.
    client.subscribe("GLBX.MDP3", "ohlcv-1m", arguments.symbols, stype_in="parent", start=0)
    client.add_callback(show)
    client.start()
    client.block_for_close()
    print(stream.tally)


if __name__ == "__main__":
    main()
