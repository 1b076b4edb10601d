"""Time tickcast beside its peers, merge the results into those kept, and rewrite docs/performance.md."""

import argparse
import time
import traceback
from pathlib import Path

from benchmarks.speed.catalog import CASES, run_case
from benchmarks.speed.page import rewrite_page
from benchmarks.speed.results import RESULTS, load_results, merge_result
from benchmarks.speed.sources import Sources


def main() -> None:
    extra = " and ".join(name for name, case in CASES.items() if not case.default)
    parser = argparse.ArgumentParser("python -m benchmarks.speed", description=__doc__)
    add = parser.add_argument
    add("cases", nargs="*", metavar="CASE", help=f"{', '.join(CASES)}. Default: all but {extra}.")
    add("--bars", type=Path, help="Months of 1-minute futures bars: a file or folder. Default: generated.")
    add("--years", type=Path, nargs="+", help="Years of them, for the scale case. Default: generated.")
    add("--docs", action="store_true", help="Measure nothing; rewrite the page from the kept results.")
    add("--no-save", action="store_true", help="Only print the results.")
    arguments = parser.parse_args()
    if unknown := sorted(set(arguments.cases) - set(CASES)):
        parser.error(f"no case is called {', '.join(unknown)}")
    if arguments.docs:
        rewrite_page(load_results(RESULTS))
        return
    failed = []
    for name in arguments.cases or [name for name, case in CASES.items() if case.default]:
        started = time.monotonic()
        try:
            run = run_case(name, Sources(arguments.bars, arguments.years))
        except Exception:  # one broken peer should not cost the other cases their run
            traceback.print_exc()
            failed.append(name)
            continue
        print(f"-- {name} took {time.monotonic() - started:.0f} s", flush=True)
        if not arguments.no_save:
            merge_result(RESULTS, name, run)
            rewrite_page(load_results(RESULTS))
    if failed:
        raise SystemExit(f"failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
