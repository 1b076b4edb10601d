"""tickcast's speed beside its peers. Run `python -m benchmarks.speed --help` from the repository's root."""

import os

# Several peers report their use as they are imported, so this comes before any module of the package.
os.environ.update(
    ORT_DISABLE_TELEMETRY="1",
    OPENVINO_TELEMETRY_OPTOUT="1",
    NNCF_CI="1",
    RAY_USAGE_STATS_ENABLED="0",
    DO_NOT_TRACK="1",
)
