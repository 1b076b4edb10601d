"""Features of bars without fitting a network."""

from tickcast.config import FitOptions
from tickcast.data.frames import split_series, stamps_of
from tickcast.data.options import ReadOptions
from tickcast.data.schedule_fit import infer_interval
from tickcast.features.fit import fit_featurizer
from tickcast.features.series import each_series
from tickcast.features.table import tabulate
from tickcast.features.track import track_of


def featurizer_of(frame, **options):
    frames = split_series(frame)
    size = infer_interval({name: stamps_of(bars) for name, bars in frames.items()})
    return fit_featurizer(frames, size, 2**62, FitOptions(calendar="none", **options), ReadOptions())


def table_of(featurizer, frame):
    (series,) = each_series(frame, featurizer.columns)
    return tabulate(track_of(featurizer, series), series, 0, inputs=True)
