"""Running the demo's parts in turn."""

import shlex
from pathlib import Path

from cuplot_plugin.check.check import Request, check
from cuplot_plugin.demo import digits
from cuplot_plugin.demo.camera import record_camera, tell_story
from cuplot_plugin.demo.picture import draw_story
from cuplot_plugin.report.report import report


def run_demo(out: Path) -> None:
    report(digits.run_benchmark(out), out)
    inputs = f"DATA_DIR {shlex.quote(str(out))} CKPT_DIR {shlex.quote(str(out))}"
    print(f"to tune on this data: cuplot tune --cfg digits_c/cuplot.yaml --out tuned {inputs}")

    scenes, usual = digits.scenes_and_usual_images()
    photos, reference = digits.write_photos(out), digits.write_class_folders(out / "usual", *usual)
    print(f"\nWith no labels: should this model adapt to the noisy digits in {photos}?")
    check(
        Request(photos, overrides=digits.model_overrides(out), reference=reference), out / "check"
    )

    recording = record_camera(digits.trained_model(out), scenes, usual, out / "camera.safetensors")
    draw_story(recording).savefig(out / "camera.png", dpi=110)
    print("\nThe same model behind a camera:")
    for number, line in enumerate(tell_story(recording), 1):
        print(f"{number}. {line}")
    print(f"picture: {out / 'camera.png'}")
