"""ImageNet-C, as a miniature in its exact layout."""

import hashlib
import shutil

import numpy as np
import pytest

from cuplot_plugin.base.errors import InputError
from cuplot_plugin.data.class_folders import imagenet_labels
from cuplot_plugin.data.sets import imagenet_c
from cuplot_plugin.data.sets.image_set import DataRequest
from cuplot_plugin.data.sets.registry import open_data_set
from tests.data.sets.miniatures import opened, put

IMAGENET = ["n01440764/a.JPEG", "n15075141/b.JPEG", "n01484850/c.JPEG"]  # classes 0, 999 and 2


class TestImageNetC:
    @pytest.fixture(autouse=True)
    def _published(self, server, tmp_path, monkeypatch):
        for corruption in ("snow", "frost", "fog", "brightness"):
            for number, name in enumerate(IMAGENET):
                put(tmp_path / "made" / corruption / "5" / name, number)
        shutil.make_archive(server.root / "weather", "tar", tmp_path / "made")
        md5 = hashlib.md5((server.root / "weather.tar").read_bytes()).hexdigest()
        monkeypatch.setattr(imagenet_c, "ARCHIVE_URL", server.url + "/{}.tar")
        corruptions = imagenet_c.ARCHIVES["weather"][1]
        monkeypatch.setitem(imagenet_c.ARCHIVES, "weather", (md5, corruptions))
        for whole, names in ((False, IMAGENET[1:]), (True, IMAGENET)):
            text = "\n".join(names).encode()
            (server.root / f"{whole}.txt").write_bytes(text)
            entry = f"{server.url}/{whole}.txt", hashlib.sha256(text).hexdigest()
            monkeypatch.setitem(imagenet_c.LISTS, whole, entry)

    def origin(self, data):
        samples = data.samples("fog", 5)
        return data.provenance({("fog", 5): (samples, np.arange(len(samples)))})["origin"]

    def test_labels_come_from_the_full_class_list(self, tmp_path):
        for whole, labels in ((False, [999, 2]), (True, [0, 999, 2])):
            data = opened("imagenet_c", tmp_path / "data", domains=["fog"], whole=whole)
            assert data.samples("fog", 5).labels.tolist() == labels

    def test_it_is_official_until_an_image_changes(self, tmp_path):
        data = opened("imagenet_c", tmp_path / "data", domains=["fog"])
        assert self.origin(data) == "official"
        put(data.folder / "fog" / "5" / IMAGENET[1], 77)
        assert self.origin(data) == "unverified"
        (data.folder / "fog" / "5" / IMAGENET[2]).unlink()
        with pytest.raises(InputError, match=r"c\.JPEG"):
            self.origin(data)

    def test_a_users_own_copy_is_read_and_never_added_to(self, server, tmp_path):
        shutil.copytree(tmp_path / "made", tmp_path / "data" / "imagenet-c" / "weather")
        assert self.origin(opened("imagenet_c", tmp_path / "data", domains=["fog"])) == "unverified"
        with pytest.raises(InputError, match=r"lacks contrast\. Unpack .*digital\.tar"):
            opened("imagenet_c", tmp_path / "data", domains=["fog", "contrast"])
        assert not any(path.endswith(".tar") for path in server.asked)


def test_the_installed_list_of_5000_is_the_published_one_and_lacks_three_classes(tmp_path):
    if imagenet_c.find_spec("robustbench") is None:
        pytest.skip("needs the extra `benchmark`")
    names = open_data_set(DataRequest("imagenet_c", tmp_path))._read_list(whole=False)
    assert hashlib.sha256("\n".join(names).encode()).hexdigest() == imagenet_c.LISTS[False][1]
    assert (len(names), len({imagenet_labels()[name[:9]] for name in names})) == (5000, 997)
