"""Backtests on ticks: of a saved model, or of one that is refitted as it walks forward."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tickcast.data.options import MAX_TIME
from tickcast.evaluation.baselines.given import Given
from tickcast.evaluation.charts import Chart
from tickcast.evaluation.result import Result
from tickcast.evaluation.spans import FoldSpan, Refits, fit_fold, saved_start
from tickcast.evaluation.ticks import report
from tickcast.evaluation.ticks.fold import TickFold, score_fold
from tickcast.evaluation.ticks.sample import Survey, survey
from tickcast.evaluation.ticks.served import Source
from tickcast.evaluation.ticks.summary import TickSummary, summarize
from tickcast.forecaster.forecaster import Forecaster

# At most so many origins: of the whole test, and for each fold's baselines. Fewer with many horizons.
TEST_ORIGINS, TRAINING_ORIGINS = 200_000, 300_000
_USUAL_HORIZONS = 3


@dataclass(frozen=True, repr=False)
class TickBacktest(Result, TickSummary):
    """A tick backtest's figures. `to_dict` and `save_json` give the fields under the same names."""

    def html(self) -> str:
        return report.render(self)

    def chart(self) -> Chart:
        """A Matplotlib figure of the skill by horizon, and by delay."""
        return report.draw_skill(self)


def backtest_saved(model: Forecaster, source: Source, since: int | None, yours: Given | None) -> TickBacktest:
    """Scores the origins from `since` on, but never those that the model was fitted on."""
    census = survey(source.events(model))
    start, notes = saved_start(
        census.stamps, model.until, since, round(TRAINING_ORIGINS * census.share), "quotes"
    )
    test = _Test(source, census, start, yours)
    return _pooled([test.score(model, start, MAX_TIME)], notes)


def backtest_refitted(source: Source, since: int | None, refits: Refits, yours: Given | None) -> TickBacktest:
    """Fits a model for each fold on all that precedes it."""
    census = survey(source.events(refits.parent))
    spans = refits.spans(census.stamps, since)
    test = _Test(source, census, spans[0].since, yours)
    return _pooled(refits.run(_run_fold, [(span, test, refits.options) for span in spans]), [])


@dataclass(frozen=True)
class _Test:
    """What each model is scored on."""

    source: Source
    survey: Survey
    since: int
    yours: Given | None

    def score(self, model: Forecaster, since: int, stop: int) -> TickFold:
        room = min(_USUAL_HORIZONS / model.horizon, 1)
        past = self.survey.share_for(room * TRAINING_ORIGINS, -MAX_TIME, since)
        test = self.survey.share_for(room * TEST_ORIGINS, self.since, MAX_TIME)
        return score_fold(model, self.source, since, stop, (past, test), self.yours)


def _run_fold(job: tuple[FoldSpan, _Test, dict[str, Any]]) -> TickFold:
    span, test, options = job
    return test.score(fit_fold(test.source.data, span, options), span.since, span.stop or MAX_TIME)


def _pooled(folds: Sequence[TickFold], notes: Sequence[str]) -> TickBacktest:
    return TickBacktest(**vars(summarize(folds, notes)))
