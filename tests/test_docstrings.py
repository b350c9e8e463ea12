"""Every public name has a docstring with its arguments and an example, and the example runs."""

import doctest
import inspect

import pytest
import torch

import cuplot_plugin
from cuplot_plugin import blocks
from cuplot_plugin.base.find_head import find_head
from cuplot_plugin.base.head import Head
from cuplot_plugin.base.registry import DATA_SETS, METHODS
from cuplot_plugin.core.updater import Updater
from cuplot_plugin.serving.session import Session
from tests.support import batches, tiny_net

PUBLIC = {name: getattr(cuplot_plugin, name) for name in cuplot_plugin.__all__}
PUBLIC |= {name: getattr(blocks, name) for name in blocks.__all__}
CALLS = ("forward", "predict", "export", "unwrap", "status", "reset", "load_state_dict")
MEMBERS = {f"Session.{name}": getattr(Session, name) for name in CALLS}
MEMBERS |= {"Session": Session, "Updater.step": Updater.step}
MEMBERS |= {
    f"Head.{name}": getattr(Head, name) for name in ("layer", "forward", "slopes", "freeze")
}


@pytest.mark.parametrize("name", PUBLIC | MEMBERS)
def test_the_example_runs_and_the_arguments_are_described(name, monkeypatch):
    for registry in (METHODS, DATA_SETS):  # Some examples register a name.
        monkeypatch.setattr(registry, "_classes", {})
    thing = (PUBLIC | MEMBERS)[name]
    examples = doctest.DocTestParser().get_examples(thing.__doc__)
    assert examples
    model, images = tiny_net(), batches(1, size=32)[0]
    names = {"torch": torch, "F": torch.nn.functional, "cuplot_plugin": cuplot_plugin}
    names |= {"model": model, "images": images, "head": find_head(model, images)}
    names |= {"logits": model(images), "teacher_logits": model(images.flip(3)).detach()}
    names |= {"features": model[:-1](images), "__name__": __name__} | PUBLIC
    exec("".join(example.source for example in examples), names)
    if callable(thing):
        signature = inspect.signature(thing if inspect.isfunction(thing) else thing.__init__)
        arguments = signature.parameters.keys() - {"self"}
        assert [argument for argument in arguments if f"{argument}:" not in thing.__doc__] == []
