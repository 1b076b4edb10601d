import numpy as np
import pytest

from tickcast.errors import ConfigError, ModelError
from tickcast.files import atomic, load_tensors, save_tensors


def test_strided_and_scalar_arrays_come_back_as_they_were(tmp_path):
    tensors = {"transposed": np.arange(6.0).reshape(2, 3).T, "scalar": np.array(3)}
    save_tensors(tmp_path / "f", "model", {"a": (1, 2)}, tensors)
    meta, loaded = load_tensors(tmp_path / "f", "model")
    assert meta == {"a": [1, 2]}
    assert {name: array.tolist() for name, array in loaded.items()} == {
        n: a.tolist() for n, a in tensors.items()
    }
    with pytest.raises(ModelError, match="a tickcast model file, not a state file"):
        load_tensors(tmp_path / "f", "state")


def test_a_failed_write_leaves_the_old_file_and_no_litter(tmp_path):
    (tmp_path / "f").write_text("old")
    with pytest.raises(OSError, match="No space"), atomic(tmp_path / "f") as partial:
        partial.write_text("ne")
        raise OSError(28, "No space left on device")
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("f", "old")]


def test_a_path_that_cannot_be_written_is_named(tmp_path):
    for path, message in ((tmp_path, "is a folder"), (tmp_path / "no" / "f", "there is no folder")):
        with pytest.raises(ConfigError, match=message), atomic(path):
            pass
