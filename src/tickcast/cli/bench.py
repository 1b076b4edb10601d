"""`tickcast bench`."""

from tickcast.cli.flags import Model


def bench(model: Model) -> None:
    """Time a model on this machine: latency, throughput and the CPU path in use."""
    from tickcast.forecaster.bench import measure
    from tickcast.forecaster.forecaster import load

    speed = measure(load(model).pipeline)
    print(f"CPU path: {speed.cpu_path}")
    print(f"{'latency, microseconds':<44}{'p50':>10}{'p99':>10}")
    for work, latency in (
        ("a row to quantiles (stream.push)", speed.push),
        ("network alone, one new row (step)", speed.step),
        ("network alone, a cold window (forward)", speed.window),
    ):
        print(f"  {work:<42}{latency.p50:>10,.1f}{latency.p99:>10,.1f}")
    print(f"throughput: {speed.throughput:,.0f} forecasts/s (forward_sequence; threads: {speed.threads})")
