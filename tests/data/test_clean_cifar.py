import hashlib
import io
import pickle
import tarfile
from types import SimpleNamespace

import numpy as np

from cuplot_plugin.data.clean_cifar import CLEAN_CIFAR
from tests.data.sets.miniatures import opened
from tests.support import noise, write_arrays


def test_cifars_training_images_are_downloaded_and_read(server, tmp_path, monkeypatch):
    pixels = noise(3)
    content = {"data": pixels.transpose(0, 3, 1, 2).reshape(3, -1), "fine_labels": [7, 0, 99]}
    with tarfile.open(server.root / "c.tar.gz", "w:gz") as tar:
        member = tarfile.TarInfo("cifar-100-python/train")
        member.size = len(data := pickle.dumps(content, 2))
        tar.addfile(member, io.BytesIO(data))
    clean = SimpleNamespace(
        url=f"{server.url}/c.tar.gz",
        filename="c.tar.gz",
        tgz_md5=hashlib.md5((server.root / "c.tar.gz").read_bytes()).hexdigest(),
        base_folder="cifar-100-python",
        train_list=[("train", "")],
    )
    monkeypatch.setitem(CLEAN_CIFAR, "cifar100", clean)
    write_arrays(tmp_path / "CIFAR-100-C")
    (samples,) = opened("cifar100_c", tmp_path, domains=["fog"]).source().values()
    assert samples.labels.tolist() == [7, 0, 99]
    assert np.array_equal(samples.read(1).permute(1, 2, 0), pixels[1])
