"""The names that papers give to methods and domains."""

import re
from collections import Counter
from collections.abc import Sequence

from cuplot_plugin.base.hooked import SUFFIX
from cuplot_plugin.report.rows import Row

_METHODS = {
    "source": "Source",
    "norm_test": "BN",
    "cuplot_auto": "CUPLOT-auto",
    **{
        name.lower().replace("-", "_"): name
        for name in re.findall(
            r"\S+",
            "CMF CoTTA CUPLOT DeYO DPLOT EATA LAME NEO PL PROGRAM RDumb REM RMT ROID RoTTA SAR "
            "SHOT-IM T3A TAST TAST-BN Tent TSD ZeroSiam",
        )
    },
}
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
_COLUMN = re.compile(rf"({'|'.join(_DOMAINS)})([1-5]?)( \(\d+\))?")


def short_columns(columns: Sequence[str]) -> list[str]:
    """A severity is named only where there are several. A user's domain keeps its name."""
    matches = list(map(_COLUMN.fullmatch, columns))
    has_several = len({match[2] for match in matches if match} - {""}) > 1
    names = [
        _DOMAINS[m[1]] + f" {m[2]}".rstrip() * has_several + (m[3] or "") if m else column
        for column, m in zip(columns, matches, strict=True)
    ]
    return names if len(set(names)) == len(names) else list(columns)


def short_labels(rows: Sequence[Row]) -> list[str]:
    return [row.label if row.name else _short_label(row) for row in rows]


def _short_label(row: Row) -> str:
    """As `margin (gamma 0.0)`. A key keeps its node if another has the same last part."""
    method = row.record["method"]
    plain = method.removesuffix(SUFFIX)
    ends = Counter(key.rpartition(".")[2] for key, _ in row.details)
    words = []
    for key, value in row.details:
        end = key.rpartition(".")[2]
        brief = (end if ends[end] == 1 else key).lower().replace("_", " ")
        words.append(("", f"{brief} {value}" if key else value))
    return row.labelled(_METHODS.get(plain, plain) + " + curriculum" * (plain != method), words)
