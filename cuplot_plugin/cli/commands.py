"""What each command does. Its imports are inside it, so that --help need not wait for torch."""

import shlex
from argparse import Namespace
from pathlib import Path

from cuplot_plugin.base.errors import InputError


def run(args: Namespace) -> None:
    """Adapt a model to a stream, and record its errors."""
    from cuplot_plugin.config.load import load_config
    from cuplot_plugin.experiment.run import run_experiment

    run_experiment(load_config(args.cfg, args.overrides), args.rerun)


def demo(args: Namespace) -> None:
    """Compare three methods on digits, and adapt to a camera that drifts. Nothing is downloaded."""
    from cuplot_plugin.demo.demo import run_demo

    run_demo(args.out)


def check(args: Namespace) -> None:
    """Say whether images have drifted, how much was lost, and how much adapting wins back."""
    from cuplot_plugin.check.check import Request, check, check_with_labels

    if args.labels:
        check_with_labels(args.images, args.out, args.labels)
    else:
        reading = args.limit, args.keep_order, args.skip_unreadable, args.reference
        check(Request(args.images, args.cfg, args.overrides, args.names, *reading), args.out)


def predict(args: Namespace) -> None:
    """Adapt to a folder of unlabelled images, and write their classes."""
    from cuplot_plugin.config.load import config_of, read_values
    from cuplot_plugin.prediction.classifier import for_own_images
    from cuplot_plugin.prediction.predict import Files, predict

    states = args.load_state, args.save_state
    files = Files(args.images, args.out, args.names, *states, args.export, args.reference)
    values = for_own_images(read_values(args.cfg, args.overrides), args.keep_order)
    predict(config_of(values), files, args.keep_order, args.skip_unreadable)


def corrupt(args: Namespace) -> None:
    """Write CIFAR-C's or ImageNet-C's corruptions of clean images."""
    from cuplot_plugin.data.clean_images import read_clean_images
    from cuplot_plugin.data.corruptions.registry import CORRUPTIONS, SEVERITIES
    from cuplot_plugin.data.regenerate import check_recipe, regenerate

    names = [name for word in args.corruptions or CORRUPTIONS for name in word.split(",")]
    severities = [severity for word in args.severities or [SEVERITIES] for severity in word]
    check_recipe(names, args.seed)
    clean = read_clean_images(args.images, args.out, args.side, args.class_order)
    note = regenerate(
        clean, args.out, names, args.seed, severities, args.constants, image_format=args.format
    )
    classes = len(clean.ranked_classes) or int(clean.samples.labels.max()) + 1
    print(
        f"{args.out} has its corruptions, with the {note['constants']} constants. Images: "
        f"{len(clean)}; classes: {classes}."
    )

    config = "folder_c/cuplot.yaml"
    stream = f"CORRUPTION.SEVERITY {max(severities)} DATA_DIR {shlex.quote(str(args.out))}"
    if args.corruptions:
        stream = f"CORRUPTION.TYPE {','.join(names)} {stream}"
    if note["layout"] == "arrays":
        config = f"cifar{100 if classes == 100 else 10}_c/cuplot.yaml MODEL.NUM_CLASSES {classes}"
        if clean.root and not (clean.ranked_classes or clean.class_order) and classes > 10:
            print(
                "Labels are the folders' numbers. ImageFolder puts 10 before 2: for a model that "
                "was trained with it, corrupt into another folder with --class-order text."
            )
    elif clean.class_order:
        stream += f" CORRUPTION.CLASS_ORDER {clean.class_order}"
    print("To test your model on them, add its MODEL.ARCH and MODEL.CKPT_PATH to:")
    print(f"cuplot run --cfg {config} {stream}")


def train(args: Namespace) -> None:
    """Train a config's source model."""
    from cuplot_plugin.config.load import load_config
    from cuplot_plugin.training.train import train

    train(load_config(args.cfg, args.overrides))


def tune(args: Namespace) -> int:
    """Choose settings away from the test stream."""
    from cuplot_plugin.config.load import pairs
    from cuplot_plugin.sweep.cluster import parse_slurm
    from cuplot_plugin.sweep.launch import LaunchOptions
    from cuplot_plugin.sweep.study import split_overrides
    from cuplot_plugin.sweep.tune import plan_searches, show_trials, tune

    if not (args.out or args.dry_run):
        raise InputError("Name a folder for the tuned configs with --out.")
    slurm, overrides = split_overrides(pairs(args.overrides))
    options = LaunchOptions(args.jobs, parse_slurm(slurm) if args.slurm else None, rerun=args.rerun)
    searches = plan_searches(args.cfg, overrides, args.on, args.trials, args.recipe)
    if args.dry_run:
        show_trials(searches)
        return 0
    return 0 if tune(searches, args.out, options) else 1


def sweep(args: Namespace) -> int:
    """Run a study, and report it."""
    from cuplot_plugin.experiment.table_metric import metric_named
    from cuplot_plugin.report.bundle import submit
    from cuplot_plugin.report.report import report
    from cuplot_plugin.sweep.jobs import look_up_runs
    from cuplot_plugin.sweep.launch import LaunchOptions, launch, preview, show_status, study_folder
    from cuplot_plugin.sweep.study import read_study

    study, metric = read_study(args.study, args.overrides), metric_named(args.metric)
    folder = study_folder(study.jobs, study.name)
    if args.status:
        return 1 if "failed" in show_status(look_up_runs(study.jobs, folder), every_job=True) else 0
    if args.dry_run:
        preview(study.jobs, folder, study.needs)
        return 0
    for job in study.jobs:
        job.check()
    slurm = study.slurm if args.slurm or args.detach else None
    options = LaunchOptions(args.jobs, slurm, wait=not args.detach, rerun=args.rerun)
    runs = launch(study.jobs, folder, options, study.needs)
    finished = [run.folder for run in runs if run.folder and run.status()[0] == "finished"]
    if finished and not args.detach:
        job_folders = [run.folder for run in runs]
        report(finished, folder, metric, plans=study.tables, job_folders=job_folders)
    if args.bundle and len(finished) == len(runs):
        submit(finished, folder, unofficial=True)
    counts = show_status(runs, every_job=False)
    has_failed = "failed" in counts if args.detach else set(counts) != {"finished"}
    return 1 if has_failed else 0


def report(args: Namespace) -> None:
    """Make tables and plots from records."""
    from cuplot_plugin.experiment.table_metric import metric_named
    from cuplot_plugin.report.report import report

    report(args.paths, _out_folder(args), metric_named(args.metric), args.reference, args.features)


def submit(args: Namespace) -> None:
    """Check records, and bundle them for the leaderboard."""
    from cuplot_plugin.report.bundle import submit

    submit(args.paths, _out_folder(args), args.unofficial)


def _out_folder(args: Namespace) -> Path:
    first: Path = args.paths[0]
    return args.out or (first.parent if first.is_file() else first)
