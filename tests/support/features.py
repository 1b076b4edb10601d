"""Features of bars without fitting a network."""

from tickcast.config import FitOptions
from tickcast.data.frames import split_series, stamps_of
from tickcast.data.intervals import infer_interval
from tickcast.data.options import ReadOptions
from tickcast.features.kind import kind_of
from tickcast.serving.features import tabulate
from tickcast.serving.series import SeriesFactory, SeriesState
from tickcast.training.featurize import fit_featurizer


def featurizer_of(frame, **options):
    frames, options = split_series(frame), FitOptions(**{"calendar": "none"} | options)
    size = infer_interval({name: stamps_of(bars) for name, bars in frames.items()})
    return fit_featurizer(kind_of(frame), frames, size, 2**62, options, ReadOptions())


def table_of(featurizer, frame, target=0):
    (series,), factory = featurizer.split(frame), SeriesFactory(featurizer)
    state = SeriesState(factory, series.name, series.static)
    return tabulate(state, series, factory.run(len(series)), 0, target, inputs=True)
