"""The names that papers give to methods and domains."""

import re
from collections import Counter
from collections.abc import Sequence

from cuplot_plugin.base.hooked import SUFFIX
from cuplot_plugin.report.rows import Row

_SPELLINGS = (
    *("CMF", "CoTTA", "CUPLOT", "DeYO", "DPLOT", "EATA", "LAME", "NEO", "PL", "PROGRAM", "RDumb"),
    *("REM", "RMT", "ROID", "RoTTA", "SAR", "SHOT-IM", "T3A", "TAST", "TAST-BN", "Tent", "TSD"),
    *("FOA", "MEMO", "TPT", "ZeroSiam"),
)
_METHODS = {name.lower().replace("-", "_"): name for name in _SPELLINGS}
_METHODS |= {"source": "Source", "norm_test": "BN", "cuplot_auto": "CUPLOT-auto"}
_DOMAINS = {
    "gaussian_noise": "Gauss.",
    "shot_noise": "Shot",
    "impulse_noise": "Impul.",
    "speckle_noise": "Speck.",
    "defocus_blur": "Defoc.",
    "glass_blur": "Glass",
    "motion_blur": "Motion",
    "zoom_blur": "Zoom",
    "gaussian_blur": "G. blur",
    "brightness": "Bright.",
    "contrast": "Contr.",
    "elastic_transform": "Elastic",
    "pixelate": "Pixel.",
    "jpeg_compression": "JPEG",
    "saturate": "Satur.",
    "art_painting": "Art",
    **{name: name.title() for name in ("snow", "frost", "fog", "spatter", "clean")},
    **{name: name.title() for name in ("cartoon", "photo", "sketch")},
}
_COLUMN = re.compile(rf"(?P<domain>{'|'.join(_DOMAINS)})(?P<severity>[1-5]?)(?P<visit> \(\d+\))?")


def short_columns(columns: Sequence[str]) -> list[str]:
    """Return a paper's names for the columns. A user's own domain keeps its name."""
    matches = [_COLUMN.fullmatch(column) for column in columns]
    severities = {match["severity"] for match in matches if match and match["severity"]}
    names = []
    for column, match in zip(columns, matches, strict=True):
        if not match:
            names.append(column)
            continue
        name = _DOMAINS[match["domain"]]
        if match["severity"] and len(severities) > 1:
            name += f" {match['severity']}"
        names.append(name + (match["visit"] or ""))
    return names if len(set(names)) == len(names) else list(columns)


def short_label(row: Row) -> str:
    """Return a paper's label for a row, such as `SHOT-IM (lr 0.1)`."""
    if row.name:
        return row.label
    plain = row.method.removesuffix(SUFFIX)
    name = _METHODS.get(plain, plain)
    if plain != row.method:
        name += " + curriculum"
    leaves = Counter(key.rpartition(".")[2] for key, _ in row.details)
    details = []
    for key, value in row.details:
        leaf = key.rpartition(".")[2]
        short_key = leaf if leaves[leaf] == 1 else key  # The node stays if the leaf is ambiguous.
        words = short_key.lower().replace("_", " ")
        details.append(("", f"{words} {value}" if key else value))
    return row.format_label(name, details)
