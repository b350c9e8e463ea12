"""What must hold for a method that a user wrote in the most obvious way."""

import json
import shutil
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest
import torch

from cuplot_plugin import Adapter, adapt
from cuplot_plugin.cli import main
from cuplot_plugin.config.load import load_config
from cuplot_plugin.experiment import record as records
from cuplot_plugin.experiment.run import _Run
from cuplot_plugin.report.rows import find_runs, tables_of
from tests.support import assert_same, batches, run_stream, tiny_net

SOURCE = """
import torch, cuplot_plugin
class Buffered(cuplot_plugin.Adapter):
    def __init__(self, model, **options):
        super().__init__(model, **options)
        self.register_buffer("mean", torch.zeros(10))
    def forward_and_adapt(self, images, difficulty=None):
        logits = self.predict_as_is(images)
        self.mean = self.mean + logits.mean(0) / 4
        return logits - self.mean
class Plain(cuplot_plugin.Adapter):
    def forward_and_adapt(self, images, difficulty=None):
        logits = self.predict_as_is(images)
        self.mean = getattr(self, "mean", 0) + logits.mean(0) / 4
        return logits - self.mean
class Listed(cuplot_plugin.Adapter):
    def __init__(self, model, **options):
        super().__init__(model, **options)
        self.means = []
    def forward_and_adapt(self, images, difficulty=None):
        logits = self.predict_as_is(images)
        self.means.append(logits.mean(0) / 4)
        return logits - sum(self.means)
class Mistaken(cuplot_plugin.Method):
    def loss_calculation(self, stage):
        return cuplot_plugin.blocks.cross_entropy(stage.logits, torch.ones(4, 10, device="meta"))
"""


@pytest.fixture
def mine(run):
    Path("mine.py").write_text(SOURCE)
    return lambda name, words="": run("source", f"MODEL.ADAPTATION mine.py:{name} {words}")


def outputs(result):
    return np.load(result[1] / "predictions.npz")["nll"].tolist()


@pytest.mark.parametrize("words", ["", "SETTING reset_each_shift", "MODEL.EPISODIC true"])
def test_state_in_plain_attributes_gives_what_a_buffer_gives(mine, words):
    assert outputs(mine("Plain", words)) == outputs(mine("Buffered", words))
    assert outputs(mine("Listed", words)) == outputs(mine("Buffered", words))


@pytest.mark.parametrize(
    ("name", "says"), [("Plain", "continuing at"), ("Listed", "starting again")]
)
def test_such_a_run_ends_alike_after_an_interruption(mine, command, monkeypatch, name, says):
    run_segment = _Run._run_segment

    def only_the_first(self, index, *rest):
        if index:
            raise KeyboardInterrupt
        run_segment(self, index, *rest)

    with monkeypatch.context() as patch:
        patch.setattr(_Run, "_run_segment", only_the_first)
        assert main(["run", *command("source", f"MODEL.ADAPTATION mine.py:{name}")]) == 130
    result = mine(name)
    assert says in result[2]
    assert outputs(result) == outputs(mine("Buffered"))


def test_a_mistake_shows_the_traceback_into_the_users_file(mine, command, capsys):
    assert main(["run", *command("tent", "MODEL.ADAPTATION mine.py:Mistaken")]) == 2
    message = capsys.readouterr().err
    assert 'mine.py", line 26, in loss_calculation' in message
    assert "OPTIM" not in message


def test_a_comment_leaves_a_run_finished_in_its_row_and_tuned(mine, capsys):
    Path("tuned.yaml").write_text(
        "MODEL: {ADAPTATION: 'mine.py:Plain'}\nTUNING: {SELECTION: held_out}"
    )
    digest, (_, folder, _) = load_config("tuned.yaml").TUNING.DIGEST, mine("Plain")
    Path("mine.py").write_text(f'"""My methods."""\n\n# A remark.{SOURCE}')
    assert "finished already" in mine("Plain")[2]
    assert digest == load_config("tuned.yaml").TUNING.DIGEST
    mine("Plain", "RNG_SEED 2")
    ((row,),) = (table.rows for table in tables_of(find_runs([Path("output")])))
    assert row.seeds == [1, 2]
    Path("mine.py").write_text(SOURCE.replace("/ 4", "/ 5"))
    assert mine("Plain")[1] != folder


def test_a_run_that_the_first_release_named_is_still_found_after_a_comment(mine, monkeypatch):
    named_by = records._folder_named_by
    with monkeypatch.context() as patch:
        patch.setattr(records, "_folder_named_by", lambda *args, by_bytes: named_by(*args, True))
        record, folder, _ = mine("Plain")
    for role in ("method", "model"):
        del record["code"][role]["syntax_sha256"]
    (folder / "results.json").write_text(json.dumps(record))
    for comment in ("", "# A remark."):
        for name in ("mine.py", "net.py"):
            Path(name).write_text(Path(name).read_text() + comment)
        assert mine("Plain")[1] == folder
    shutil.rmtree(folder)
    assert mine("Plain")[1] != folder


class Centred(Adapter):
    mean = 0

    def forward_and_adapt(self, images, difficulty=None):
        logits = Adapter.predict_as_is(self, images)
        before, self.mean = logits - self.mean, logits.mean(0)
        return before


class Predicting(Centred):
    def predict_as_is(self, images):
        return super().predict_as_is(images) - self.mean


def test_an_adapter_predicts_after_its_update_if_it_is_asked_to_or_is_refused():
    images = batches(1)[0]
    logits = tiny_net()(images).detach()
    assert_same(adapt(tiny_net(), Predicting)(images), logits)
    assert_same(adapt(tiny_net(), Predicting, predict="after")(images), logits - logits.mean(0))
    with pytest.raises(ValueError, match="Define predict_as_is"):
        adapt(tiny_net(), Centred, predict="after")(images)


def test_two_sessions_on_one_model_are_independent_or_the_second_is_refused():
    model, expected = tiny_net(), run_stream(adapt(tiny_net(), "tent", lr=0.1), batches(3))
    first, second = adapt(model, "tent", lr=0.1), adapt(model, "tent", lr=0.1)
    for images, logits in zip(batches(3), expected, strict=True):
        assert_same(torch.stack([first(images), second(images)]), torch.stack([logits, logits]))
    with pytest.raises(ValueError, match=r"earlier session, of Tent.*unwrap\(\)"):
        adapt(model, "norm_test")
    assert adapt(second.unwrap(), "norm_test").model is model


def test_reading_the_counts_is_not_taken_for_obeying_the_timing():
    class WarmingUp(Adapter):
        def forward_and_adapt(self, images, difficulty=None):
            return self.model(images) * (self.status().seen > 8)

    with pytest.raises(ValueError, match="Define predict_as_is"):
        adapt(tiny_net(), WarmingUp, predict="after")(batches(1)[0])


class Recorder:
    calls = 0

    def __call__(self, *_):
        self.calls += 1


class Hooked(Adapter):
    def __init__(self, model, **options):
        super().__init__(model, **options)
        self.recorders, self.outputs = {"model": (Recorder(),)}, (outputs := [])
        self.model.register_forward_hook(self.recorders["model"][0])
        self.model.register_forward_hook(lambda *arguments: outputs.append(arguments[-1]))
        self.counts = defaultdict(lambda: 0)

    def forward_and_adapt(self, images, difficulty=None):
        return self.model(images)


def test_a_reset_refills_the_objects_that_hooks_refer_to():
    method = Hooked(tiny_net())
    for _ in range(2):
        method.forward_and_adapt(batches(1)[0])
        assert (method.recorders["model"][0].calls, len(method.outputs)) == (1, 1)
        method.reset()


def test_a_changed_attribute_that_holds_a_function_is_known_to_be_unsaved():
    method = Hooked(tiny_net())
    assert method.plain_attributes().changed() is not None
    method.counts["images"] += 1
    assert method.plain_attributes().changed() is None


def test_a_second_session_compares_with_the_source_statistics():
    def changed_share(model):
        tta = adapt(model, "norm_test", reference_images=batches(4).flatten(0, 1))
        tta(batches(1)[0] * 0.1)
        return tta.status().changed_share

    adapt(model := tiny_net(), "tent")
    assert changed_share(model) == changed_share(tiny_net()) > 0
