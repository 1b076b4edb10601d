from examples.own_features import main


def test_the_example_learns_and_serves_the_backtests_bits(capsys):
    main(["--hidden", "16"])
    report = dict(line.split(": ") for line in capsys.readouterr().out.splitlines())
    assert float(report["held-out loss"]) < 0.97 * float(report["loss of constant quantiles"])
    assert 0.85 < float(report["coverage of the 90% band"]) < 0.95
    assert report["live equals backtest"] == "True"
