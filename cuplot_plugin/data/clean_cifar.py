"""The published CIFAR-10 and CIFAR-100 (Krizhevsky, 2009), downloaded where they are missing."""

from pathlib import Path
from typing import Any

import numpy as np
from torchvision import datasets

from cuplot_plugin.base.errors import InputError
from cuplot_plugin.data.archives import unpacked
from cuplot_plugin.data.corruptions.filters import SIDE
from cuplot_plugin.data.locate import locate
from cuplot_plugin.data.safe_pickle import read_pickle
from cuplot_plugin.data.samples import ArraySamples
from cuplot_plugin.storage.download import download

# We take only addresses, checksums and file names from these, as they unpickle without a guard.
CLEAN_CIFAR: dict[str, Any] = {"cifar10": datasets.CIFAR10, "cifar100": datasets.CIFAR100}


def clean_cifar(name: str, root: Path, split: str) -> ArraySamples:
    """Return the "train" or "test" split of "cifar10" or "cifar100", which is kept in `root`."""
    clean = CLEAN_CIFAR[name]
    names = [file for file, _ in getattr(clean, f"{split}_list")]
    folder = locate(root, [clean.base_folder], lambda folder: (folder / names[0]).is_file())
    if folder is None:
        download(clean.url, root / clean.filename, f"md5:{clean.tgz_md5}")
        with unpacked(root / clean.filename, depth=2) as staging:
            folder = root / clean.base_folder
            folder.mkdir(exist_ok=True)
            # The file that we look for goes last. Another job may have put any of them there.
            for file in sorted((staging / folder.name).iterdir(), key=lambda f: f.name == names[0]):
                if not (folder / file.name).exists():
                    file.replace(folder / file.name)
    try:
        files = [read_pickle(folder / file) for file in names]
        images = np.concatenate([file["data"] for file in files]).reshape(-1, 3, SIDE, SIDE)
        labels = np.concatenate([file.get("labels") or file["fine_labels"] for file in files])
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(
            f"{folder} is not the published {name} ({error}). Move it away to download that."
        ) from error
    return ArraySamples(images.transpose(0, 2, 3, 1), labels.astype(np.int64))
