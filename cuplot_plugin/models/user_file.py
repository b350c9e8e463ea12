"""Building a model from the user's own `file.py:factory`."""

from torch import nn

from cuplot_plugin.base.errors import InputError
from cuplot_plugin.base.user_code import (
    Code,
    as_a_script,
    code_of,
    load_file,
    load_member,
    names_a_file,
    split_reference,
)


def model_code(arch: str) -> Code | None:
    """Return the user's code behind a model, which identifies it as much as its weights do."""
    if not names_a_file(arch):
        return None
    path, _ = split_reference(arch, "factory")
    load_file(path)
    return code_of(path)


def code_sha256(arch: str) -> str | None:
    """Return the hash of the file that `arch` names, without its imports, if it names one."""
    code = model_code(arch)
    return code.sha256[code.entry] if code else None


def build(arch: str) -> nn.Module:
    """Call the user's factory, and check that it returns a model that is ready to run."""
    factory = load_member(arch, "factory")
    path, name = split_reference(arch, "factory")
    with as_a_script(path, f"{name}() must work without arguments."):
        model = factory()
    if not isinstance(model, nn.Module):
        raise InputError(f"{arch} returned a {type(model).__name__}. Return a torch.nn.Module.")
    if any(map(nn.parameter.is_lazy, (*model.parameters(), *model.buffers()))):
        raise InputError(f"{arch} has lazy layers. Run it once on an image inside the factory.")
    return model
