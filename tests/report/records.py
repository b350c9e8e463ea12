"""Records with chosen counts, in the shape of a stored one."""

import json
import uuid

from cuplot_plugin.data.corruptions.registry import BENCHMARK
from tests.support import FIXTURES


def write_record(folder, method, errors, seed=1, names=BENCHMARK, settings=None, **fields):
    """`errors` are in percent, of 10,000 images. By default it is the leaderboard's protocol."""
    record = json.loads(next(FIXTURES.glob("study-1/cuplot-*/results.json")).read_text())
    names = list(names)[: len(errors)]
    domains = [
        record["domains"][0] | {"name": name, "samples": 10_000, "errors": round(100 * error)}
        for name, error in zip(names, errors, strict=True)
    ]
    record["settings"] |= {
        "MODEL.ADAPTATION": method,
        "MODEL.ARCH": "Hendrycks2020AugMix_ResNeXt",
        "CORRUPTION.DATASET": "cifar100_c",
        "CORRUPTION.TYPE": names,
        "TEST.BATCH_SIZE": 200,
        "RNG_SEED": seed,
    } | (settings or {})
    record["data"] |= {"official": True, "origin": "official"}
    record |= {"method": method, "seed": seed, "domains": domains}
    record["mean_error"] = sum(errors) / len(errors)
    for field, value in fields.items():
        record[field] = record[field] | value if isinstance(value, dict) else value
    path = folder / uuid.uuid4().hex / "results.json"
    path.parent.mkdir(parents=True)
    path.write_text(json.dumps(record))
    return path
