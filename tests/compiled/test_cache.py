import os
import subprocess
import sys

from tickcast.compiled import cache

SCRIPT = """
from tickcast.compiled.jit import entry

@entry
def double(x: int) -> int:
    return {} * x

print(double(21))
"""


def run(script, folder):
    """What the script prints, and whether it announced a compile."""
    environment = os.environ | {"NUMBA_CACHE_DIR": str(folder)}
    done = subprocess.run(
        [sys.executable, script], env=environment, capture_output=True, text=True, check=True
    )
    return int(done.stdout), "compiling" in done.stderr


def test_code_is_compiled_once_for_each_version_of_its_source(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(SCRIPT.format(2))
    assert [run(script, tmp_path / "cache") for _ in range(2)] == [(42, True), (42, False)]
    script.write_text(SCRIPT.format(3))
    assert run(script, tmp_path / "cache") == (63, True)


def test_with_no_writable_folder_it_compiles_in_memory(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(SCRIPT.format(2))
    assert run(script, script / "cache") == (42, True)


def test_a_damaged_cache_is_compiled_afresh(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(SCRIPT.format(2))
    run(script, tmp_path / "cache")
    for suffix in ("nbc", "nbi"):
        (file,) = tmp_path.rglob(f"*.{suffix}")
        file.write_bytes(file.read_bytes()[:100])
        assert [run(script, tmp_path / "cache") for _ in range(2)] == [(42, True), (42, False)]


def test_zeroed_machine_code_is_compiled_afresh(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(SCRIPT.format(2))
    run(script, tmp_path / "cache")
    (file,) = tmp_path.rglob("*.nbc")
    content = bytearray(file.read_bytes())
    # Inside the object file, where a pickle still loads.
    start = content.index(b"\xcf\xfa\xed\xfe" if sys.platform == "darwin" else b"\x7fELF") + 64
    content[start : start + 256] = bytes(256)
    file.write_bytes(content)
    assert [run(script, tmp_path / "cache") for _ in range(2)] == [(42, True), (42, False)]


def test_the_key_follows_imports(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "_PACKAGE", tmp_path)
    (tmp_path / "top.py").write_text("from tickcast.middle import (\n    f,\n)\n")
    (tmp_path / "middle.py").write_text("from tickcast.bottom import g\n")
    keys = set()
    for text in ("g = 1", "g = 2"):
        (tmp_path / "bottom.py").write_text(text)
        keys.add(cache.source_hash.__wrapped__(tmp_path / "top.py"))
    assert len(keys) == 2
