"""What each command of `cli` does with its arguments. One that returns no status has succeeded."""

import shlex
from argparse import Namespace
from pathlib import Path


def run(arguments: Namespace) -> None:
    from cuplot_plugin.config._load import load_config
    from cuplot_plugin.experiment._run import run_experiment

    run_experiment(load_config(arguments.cfg, arguments.overrides), arguments.rerun)


def demo(arguments: Namespace) -> None:
    from cuplot_plugin.experiment._demo import run_demo
    from cuplot_plugin.report._report import report

    report(run_demo(arguments.out), arguments.out)


def predict(arguments: Namespace) -> None:
    from cuplot_plugin.config._load import config_of, read_values
    from cuplot_plugin.prediction._predict import Files, predict

    files = Files(
        arguments.images, arguments.out, arguments.names, arguments.load_state, arguments.save_state
    )
    values = {"CORRUPTION.DATASET": "folder"} | read_values(arguments.cfg, arguments.overrides)
    predict(config_of(values), files, arguments.keep_order)


def corrupt(arguments: Namespace) -> None:
    from cuplot_plugin.data._clean_images import read_clean_images
    from cuplot_plugin.data._regenerate import check_recipe, regenerate
    from cuplot_plugin.data.corruptions._catalogue import CORRUPTIONS, SEVERITIES

    out, seed = arguments.out, arguments.seed
    names = [name for word in arguments.corruptions or CORRUPTIONS for name in word.split(",")]
    severities = [one for word in arguments.severities or [SEVERITIES] for one in word]
    check_recipe(names, seed)
    clean = read_clean_images(arguments.images, out, arguments.side)
    note = regenerate(clean, out, names, seed, severities, arguments.constants)
    print(f"{out} has {len(names)} regenerated corruptions of {len(clean)} images.")
    if note["layout"] == "folders":
        keys = f"CORRUPTION.DATASET folder_c CORRUPTION.SEVERITY {max(severities)}"
        print(
            f"They have the {note['constants']} constants. To test your model on them, add it to:\n"
            f"cuplot run --cfg folder/cuplot.yaml {keys} DATA_DIR {shlex.quote(str(out))}"
        )


def train(arguments: Namespace) -> None:
    from cuplot_plugin.config._load import load_config
    from cuplot_plugin.training._train import train

    train(load_config(arguments.cfg, arguments.overrides))


def tune(arguments: Namespace) -> int:
    from cuplot_plugin.sweep._launch import Where
    from cuplot_plugin.sweep._slurm import parse_slurm
    from cuplot_plugin.sweep._study import split_overrides
    from cuplot_plugin.sweep._tune import tune

    slurm, forced = split_overrides(arguments.overrides)
    where = Where(arguments.jobs, parse_slurm(slurm) if arguments.slurm else None)
    return int(
        not tune(arguments.cfg, forced, arguments.on, arguments.trials, arguments.out, where)
    )


def sweep(arguments: Namespace) -> int:
    from cuplot_plugin.report._bundle import submit
    from cuplot_plugin.report._report import report
    from cuplot_plugin.sweep._jobs import as_placed
    from cuplot_plugin.sweep._launch import Where, folder_of, launch, preview, show_status
    from cuplot_plugin.sweep._study import read_study

    study = read_study(arguments.study, arguments.overrides)
    folder = folder_of(study.jobs, study.name)
    if arguments.status:
        return int("failed" in show_status(as_placed(study.jobs, folder), every_job=True))
    for job in study.jobs:
        job.check()
    if arguments.dry_run:
        preview(study.jobs, folder, study.needs)
        return 0
    slurm = study.slurm if arguments.slurm or arguments.detach else None
    where = Where(arguments.jobs, slurm, wait=not arguments.detach)
    placed = launch(study.jobs, folder, where, study.needs)
    finished = [job.folder for job in placed if job.folder and job.state()[0] == "finished"]
    if finished and not arguments.detach:
        report(finished, folder)
    if arguments.bundle and len(finished) == len(placed):
        submit(finished, folder, unofficial=True)
    counts = show_status(placed, every_job=False)
    return int("failed" in counts if arguments.detach else set(counts) != {"finished"})


def report(arguments: Namespace) -> None:
    from cuplot_plugin.report._report import report

    report(arguments.paths, _out(arguments), arguments.accuracy, arguments.reference)


def submit(arguments: Namespace) -> None:
    from cuplot_plugin.report._bundle import submit

    submit(arguments.paths, _out(arguments), arguments.unofficial)


def _out(arguments: Namespace) -> Path:
    first: Path = arguments.paths[0]
    return arguments.out or (first.parent if first.is_file() else first)
