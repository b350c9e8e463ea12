"""Records with chosen counts, in the shape of a stored one, and the tables that they give."""

import json
import uuid

from cuplot_plugin.base.retired import RETIRED_KEYS
from cuplot_plugin.data.corruptions.registry import BENCHMARK
from cuplot_plugin.report.rendered_table import RenderedTable
from cuplot_plugin.report.rows import find_runs, tables_of
from tests.support import FIXTURES

AWKWARD = r"=1+1 <script>a</script> | $x_^2$ \input{none} & 50% #é日"


def write_record(folder, method, errors, seed=1, names=BENCHMARK, settings=None, **fields):
    """`errors` are in percent, of 10,000 images. By default it is the leaderboard's protocol."""
    record = json.loads(next(FIXTURES.glob("study-1/cuplot-*/results.json")).read_text())
    names = list(names)[: len(errors)]
    domains = [
        record["domains"][0] | {"name": name, "samples": 10_000, "errors": round(100 * error)}
        for name, error in zip(names, errors, strict=True)
    ]
    record["settings"] = {k: v for k, v in record["settings"].items() if k not in RETIRED_KEYS} | {
        "MODEL.ADAPTATION": method,
        "MODEL.ARCH": "Hendrycks2020AugMix_ResNeXt",
        "CORRUPTION.DATASET": "cifar100_c",
        "CORRUPTION.TYPE": names,
        "TEST.BATCH_SIZE": 200,
        "RNG_SEED": seed,
    }
    record["settings"] |= settings or {}
    record["data"] |= {"official": True, "origin": "official"}
    record |= {"method": method, "seed": seed, "domains": domains}
    record["mean_error"] = sum(errors) / len(errors)
    for field, value in fields.items():
        record[field] = record[field] | value if isinstance(value, dict) else value
    path = folder / uuid.uuid4().hex / "results.json"
    path.parent.mkdir(parents=True)
    path.write_text(json.dumps(record))
    return path


def table_of(folder, reference=None):
    (table,) = tables_of(find_runs([folder]))
    return RenderedTable(table, reference=reference)


def lines_of(latex):
    lines = [line.removesuffix(r"\\") for line in latex.splitlines() if line.endswith(r"\\")]
    return [[cell.strip() for cell in line.split(" & ")] for line in lines]
