import subprocess
import sys
from fractions import Fraction
from functools import partial
from importlib.util import find_spec

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from cuplot_plugin.base.errors import InputError
from cuplot_plugin.models import robustbench
from cuplot_plugin.models.load import load_model
from cuplot_plugin.models.robustbench import ZooEntry
from tests.models.test_load import IMAGES, prefixed, request
from tests.support import assert_same, tiny_net

needs_robustbench = pytest.mark.skipif(not find_spec("robustbench"), reason="needs robustbench")


@needs_robustbench
@pytest.mark.parametrize(("dataset", "name"), robustbench.BUILT_IN)
def test_a_built_in_model_is_robustbenchs(dataset, name):
    entries = robustbench.BUILT_IN[dataset, name], robustbench.zoo(dataset)[name]
    assert entries[0].drive_id == entries[1].drive_id
    models = []
    for entry in entries:
        torch.manual_seed(0)
        models.append(entry.factory())
    ours, theirs = models
    assert list(ours.state_dict()) == list(theirs.state_dict())
    assert_close(ours.state_dict(), theirs.state_dict())
    ours.load_state_dict(theirs.state_dict())
    with torch.no_grad():
        assert_same(ours(IMAGES), theirs(IMAGES))


@needs_robustbench
@pytest.mark.exhaustive
def test_the_zoo_needs_none_of_robustbenchs_attacks_or_loaders():
    code = """
import sys
for name in ("pkg_resources", "autoattack", "pyautoattack", "gdown", "pandas"):
    sys.modules[name] = None
from cuplot_plugin.models.robustbench import zoo
assert zoo("cifar100")["Hendrycks2020AugMix_WRN"].factory().fc.out_features == 100
assert "robustbench" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_without_the_package_a_name_of_its_zoo_gets_the_install_command(monkeypatch):
    monkeypatch.setattr(robustbench, "find_spec", lambda name: None)
    with pytest.raises(InputError, match=r"pip install '.\[benchmark\]'"):
        load_model(request("Hendrycks2020AugMix_WRN"))


class TestReleasedWeights:
    @pytest.fixture(autouse=True)
    def _drive(self, server, monkeypatch, tmp_path):
        monkeypatch.setattr(robustbench, "_DRIVE", server.url + "/{}")
        self.served, self.cached = server.root / "id", tmp_path / "ckpt" / "net.pt"
        self.weights = tiny_net(seed=3).state_dict()

    def build(self):
        return robustbench.build(ZooEntry(tiny_net, "id"), self.cached)

    def test_a_quota_page_is_never_kept_and_a_retry_succeeds(self, server):
        self.served.write_text("<html>Too many users</html>")
        with pytest.raises(InputError, match=f"web page.*put it at {self.cached}"):
            self.build()
        assert list(self.cached.parent.glob("net*")) == []
        torch.save(self.weights, self.served)
        for _ in range(2):
            assert_same(self.build().state_dict(), self.weights)
        assert len(server.asked) == 2

    def test_a_damaged_file_from_another_tool_is_set_aside(self):
        self.cached.parent.mkdir()
        self.cached.write_text("<html>")
        torch.save(self.weights, self.served)
        assert_same(self.build().state_dict(), self.weights)
        assert self.cached.with_name("net.pt.damaged").read_text() == "<html>"

    def test_a_truncated_file_is_set_aside(self):
        torch.save(self.weights, self.served)
        self.cached.parent.mkdir()
        self.cached.write_bytes(self.served.read_bytes()[:-200])
        assert_same(self.build().state_dict(), self.weights)

    def test_a_whole_file_that_does_not_load_is_kept_and_never_fetched_again(self, server):
        torch.save({"model": self.weights, "ratio": Fraction(1, 2)}, self.served)
        for _ in range(2):
            with pytest.raises(InputError, match="could run code"):
                self.build()
            assert self.cached.read_bytes() == self.served.read_bytes()
        assert len(server.asked) == 1

    def test_a_failed_download_gives_the_url_and_the_path(self, server):
        with pytest.raises(InputError, match=f"{server.url}/id.*put it at {self.cached}"):
            self.build()

    def test_an_ensemble_has_a_file_for_each_member(self):
        def ensemble():
            return nn.ModuleDict({"models": nn.ModuleList([tiny_net(), tiny_net()])})

        torch.save(self.weights, self.served)
        model = robustbench.build(ZooEntry(ensemble, ["id"] * 2), self.cached)
        assert_same(model.models[1].state_dict(), self.weights)
        assert self.cached.with_name("net.pt_m1.pt").exists()


@needs_robustbench
class TestRobustBenchsImageNetModels:
    @pytest.mark.parametrize("prefix", ["", "module.", "model.", "module.model."])
    def test_a_checkpoint_of_the_inner_network_loads(self, tmp_path, prefix):
        robustbench.zoo("imagenet")
        from robustbench.model_zoo.imagenet import mu, normalize_model, sigma

        model, released = normalize_model(tiny_net(seed=1), mu, sigma), tiny_net(seed=2)
        robustbench.load(model, prefixed(prefix, released.state_dict()), tmp_path)
        assert_same(model.model.state_dict(), released.state_dict())
        with pytest.raises(InputError, match="missing"):
            robustbench.load(model, prefixed(prefix, released[:-1].state_dict()), tmp_path)

    def test_each_has_a_file_to_download_or_fetches_its_own(self, tmp_path, monkeypatch):
        monkeypatch.setattr(
            torch, "linspace", partial(torch.linspace, device="cpu")
        )  # timm reads it
        zoo = robustbench.zoo("imagenet")
        assert len(zoo) == 12
        with torch.device("meta"):
            for entry in zoo.values():
                model = robustbench.build(entry, None)
                assert model(torch.empty(2, 3, 224, 224)).shape == (2, 1000)
                if entry.drive_id:  # the form that `load` adds the prefix for
                    assert [name for name, _ in model.named_children()] == ["normalize", "model"]
        asked = []
        own = ZooEntry(lambda pretrained: asked.append(pretrained), None)
        robustbench.build(own, tmp_path / "unused.pt")
        assert asked == [True]
