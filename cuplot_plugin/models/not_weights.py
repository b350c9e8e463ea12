"""Naming the files that are mistaken for a model's weights, each with its remedy."""

import zipfile
from contextlib import suppress
from pathlib import Path

from cuplot_plugin.base.errors import InputError
from cuplot_plugin.storage.versions import DamagedFileError

_LFS_POINTER = b"version https://git-lfs."
# An entry with one of these names shows what wrote a zip archive.
_PROGRAMS = {
    "constants.pkl": "TorchScript",
    "archive_format": "torch.export",
    "serialized_exported_program.json": "torch.export",
}


def refuse_lfs_pointer(path: Path) -> None:
    """Refuse the few lines of text that a clone without Git LFS has in place of a large file."""
    with path.open("rb") as file:
        if file.read(len(_LFS_POINTER)) == _LFS_POINTER:
            raise DamagedFileError(
                f"{path} is a Git LFS pointer, and not the file itself. Run `git lfs install` and "
                "`git lfs pull` in its repository, or download the file from its page."
            )


def refuse_program(path: Path) -> None:
    """Refuse a model that was exported together with its graph."""
    kinds = ["ONNX"] if path.suffix.lower() == ".onnx" else []
    with suppress(zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
        names = [name.rpartition("/")[2] for name in archive.namelist()]
        kinds += [_PROGRAMS[name] for name in names if name in _PROGRAMS]
    if kinds:
        raise InputError(
            f"{path} is a program of {kinds[0]}, which cannot be adapted. Save the state_dict() of "
            "the module that it was made from, and name that file."
        )


def is_peft_adapter(folder: Path) -> bool:
    """Return whether peft has saved an adapter, such as a LoRA, in the folder."""
    return (folder / "adapter_config.json").is_file()


def peft_adapter_error(path: Path) -> InputError:
    """Return the error for an adapter's folder, or for a file that has an adapter's tensors."""
    return InputError(
        f"{path} holds a LoRA or other peft adapter, which is only a change to a base model. Merge "
        "the two with peft.PeftModel.from_pretrained(base, folder).merge_and_unload(), save the "
        "result with its image processor, and name that."
    )
