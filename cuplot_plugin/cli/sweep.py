"""`cuplot sweep`."""

from argparse import ArgumentParser, Namespace

from cuplot_plugin.cli.arguments import add_where

SUMMARY = "run a study, and report it"
USAGE = "STUDY [options]"


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("study", metavar="STUDY", help="a study file, yours or a shipped one")
    look = parser.add_mutually_exclusive_group()
    look.add_argument("--dry-run", action="store_true", help="check the names, and list the work")
    look.add_argument("--status", action="store_true", help="say how far each job has got")
    look.add_argument("--detach", action="store_true", help="submit to Slurm, and do not wait")
    look.add_argument("--bundle", action="store_true", help="end with `submit --unofficial`")
    parser.add_argument("--accuracy", action="store_true", help="report that instead of error")
    add_where(parser)


def execute(arguments: Namespace) -> int:
    from cuplot_plugin.report.bundle import submit
    from cuplot_plugin.report.report import report
    from cuplot_plugin.sweep.jobs import as_placed
    from cuplot_plugin.sweep.launch import Where, folder_of, launch, preview, show_status
    from cuplot_plugin.sweep.study import read_study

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
    where = Where(arguments.jobs, slurm, wait=not arguments.detach, rerun=arguments.rerun)
    placed = launch(study.jobs, folder, where, study.needs)
    finished = [job.folder for job in placed if job.folder and job.state()[0] == "finished"]
    if finished and not arguments.detach:
        report(
            finished,
            folder,
            arguments.accuracy,
            plans=study.tables,
            job_folders=[job.folder for job in placed],
        )
    if arguments.bundle and len(finished) == len(placed):
        submit(finished, folder, unofficial=True)
    counts = show_status(placed, every_job=False)
    return int("failed" in counts if arguments.detach else set(counts) != {"finished"})
