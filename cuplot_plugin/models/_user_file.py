"""A model from the user's own `file.py:factory`. This is the one place where their code runs."""

import hashlib
import importlib.util
import sys
from collections.abc import Callable
from functools import partial

from torch import nn

from cuplot_plugin._errors import InputError, first_line, unknown
from cuplot_plugin._files import sha256
from cuplot_plugin._paths import user_path


def names_a_file(arch: str) -> bool:
    return arch.endswith(".py") or ".py:" in arch


def code_sha256(arch: str) -> str | None:
    """Of the named file, whose forward pass is as much the model as its weights are."""
    return sha256(user_path(arch.rpartition(":")[0])) if names_a_file(arch) else None


def factory_of(arch: str) -> Callable[[], object]:
    """Imports the file."""
    file, found, factory = arch.rpartition(".py:")
    if not (found and factory):
        raise InputError(f"MODEL.ARCH {arch!r} names no factory. Write path/file.py:factory.")
    path = user_path(f"{file}.py").resolve()
    if not path.is_file():
        raise InputError(f"There is no model file at {path}. Correct MODEL.ARCH.")
    name = f"_cuplot_model_{hashlib.sha256(bytes(path)).hexdigest()[:12]}"
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec is not None
    assert spec.loader is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)

    def as_a_script(call: Callable[..., object], *arguments: object) -> object:
        sys.path.insert(0, str(path.parent))  # so that it can import its neighbours
        try:
            return call(*arguments)
        except Exception as error:
            raise InputError(
                f"{arch} failed ({first_line(error)}). The file must import, and {factory}() must "
                "work without arguments."
            ) from error
        finally:
            sys.path.remove(str(path.parent))

    as_a_script(spec.loader.exec_module, module)
    if not hasattr(module, factory):
        own = [key for key, value in vars(module).items() if callable(value)]
        raise unknown(f"factory in {path.name}", factory, own)
    return partial(as_a_script, getattr(module, factory))


def build(arch: str) -> nn.Module:
    model = factory_of(arch)()
    if not isinstance(model, nn.Module):
        raise InputError(f"{arch} returned a {type(model).__name__}. Return a torch.nn.Module.")
    if any(map(nn.parameter.is_lazy, (*model.parameters(), *model.buffers()))):
        raise InputError(f"{arch} has lazy layers. Run it once on an image inside the factory.")
    return model
