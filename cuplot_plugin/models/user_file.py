"""A model from the user's own `file.py:factory`."""

from torch import nn

from cuplot_plugin.base.errors import InputError
from cuplot_plugin.base.user_code import (
    Code,
    as_a_script,
    code_of,
    load_file,
    member_of,
    names_a_file,
    split_reference,
)


def model_code(arch: str) -> Code | None:
    """Its forward pass is as much the model as its weights are."""
    if not names_a_file(arch):
        return None
    load_file(path := split_reference(arch, "factory")[0])
    return code_of(path)


def code_sha256(arch: str) -> str | None:
    """Of the named file alone."""
    return code.sha256[code.entry] if (code := model_code(arch)) else None


def build(arch: str) -> nn.Module:
    factory, (path, name) = member_of(arch, "factory"), split_reference(arch, "factory")
    with as_a_script(path, f"{name}() must work without arguments."):
        model = factory()
    if not isinstance(model, nn.Module):
        raise InputError(f"{arch} returned a {type(model).__name__}. Return a torch.nn.Module.")
    if any(map(nn.parameter.is_lazy, (*model.parameters(), *model.buffers()))):
        raise InputError(f"{arch} has lazy layers. Run it once on an image inside the factory.")
    return model
