"""A user's own data set, with its images in any form."""

import pickle
import sys
from pathlib import Path

import pytest

from cuplot_plugin.base.user_code import forget_files
from cuplot_plugin.config.load import load_config
from cuplot_plugin.experiment import inputs

SET = """\
import cuplot_plugin, numpy, torch, PIL.Image
IMAGE = numpy.arange(48, dtype="uint8").reshape(4, 4, 3)
class Pairs(torch.utils.data.Dataset):
    def __len__(self): return 3
    def __getitem__(self, at): return {}, torch.tensor(at)
class Mine(cuplot_plugin.ImageSet):
    classes, side, domains = 10, 8, ["a"]
    def samples(self, domain, severity): return Pairs()
"""


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def own_samples(image):
    Path("sets.py").write_text(SET.format(image))
    forget_files()
    cfg = load_config("cifar10_c/tent.yaml", ["CORRUPTION.DATASET", "sets.py:Mine"])
    return inputs.stream_samples(inputs.data_set(cfg), "a", 0)


@pytest.mark.parametrize(
    "image",
    [
        "IMAGE",
        "IMAGE / 255",
        "torch.tensor(IMAGE).permute(2, 0, 1) / 255",
        "PIL.Image.fromarray(IMAGE).convert('RGBA')",
        "PIL.Image.fromarray(IMAGE).save('a.png') or 'a.png'",
    ],
)
def test_any_form_of_image_gives_the_same_pixels_in_any_worker(image):
    sent = pickle.dumps(own_samples(image))
    forget_files()
    for name in [name for name in sys.modules if name.startswith("cuplot_user_")]:
        del sys.modules[name]
    samples = pickle.loads(sent)
    assert samples.labels.tolist() == [0, 1, 2]
    assert samples.read(1).permute(1, 2, 0).flatten().tolist() == list(range(48))


@pytest.mark.parametrize(
    ("image", "message"),
    [("IMAGE / 24 - 1", "Leave normalising"), ("torch.tensor(IMAGE)", "channels first")],
)
def test_an_image_that_would_be_misread_is_refused(image, message):
    with pytest.raises(ValueError, match=message):
        own_samples(image).read(0)
