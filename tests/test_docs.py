"""The code in the README and the docs runs, page by page, beside small generated files."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

import tickcast as tc
from tickcast.cli.app import main

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"(<!-- not run -->\n)?```(\w*)\n(.*?)```", re.DOTALL)


def runnable(page):
    blocks = BLOCK.findall(page.read_text(encoding="utf-8"))
    return [(kind, code) for skipped, kind, code in blocks if kind in ("python", "sh") and not skipped]


def run_shell(code):
    """Plain tickcast commands run in this process, which spares each an import of torch."""
    for line in code.replace("\\\n", " ").replace("|\n", "| ").splitlines():
        words = shlex.split(line, comments=True)
        if words[:1] == ["tickcast"] and not re.search(r"[|<>$]", line):
            with pytest.raises(SystemExit) as exit:
                main(words[1:])
            assert exit.value.code == 0, line
        else:
            subprocess.run(["bash", "-eo", "pipefail", "-c", line], check=True)


@pytest.mark.parametrize("page", [page for page in PAGES if runnable(page)], ids=lambda page: page.name)
def test_the_code_runs(page, bars, model, quotes, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    bars.write_parquet("bars.parquet")
    quotes.write_parquet("quotes.parquet")
    model.save("es.safetensors")
    names, threads = {"__name__": "__main__"}, tc.get_num_threads()
    for kind, code in runnable(page):
        run_shell(code) if kind == "sh" else exec(compile(code, page.name, "exec"), names)
    tc.set_num_threads(threads)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / (name or page.name)
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings]
