import tomllib
from importlib.resources import files
from pathlib import Path


def test_serving_requirements_are_the_projects_own_without_torch():
    lines = (files("tickcast") / "requirements-serving.txt").read_text(encoding="utf-8").splitlines()
    serving = {line for line in lines if not line.startswith("#")}
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text(encoding="utf-8"))
    assert serving < set(project["project"]["dependencies"])
    assert not any(line.startswith("torch") for line in serving)
