import shutil
import subprocess

import pytest

from cuplot_plugin.report.latex import to_latex
from tests.report.records import AWKWARD, lines_of, table_of, write_record


def test_a_fragment_has_the_fields_names_and_hides_nothing(tmp_path):
    for seed, more in ((1, 0), (2, 2)):
        write_record(tmp_path, "cuplot", [10 + more] * 6, seed, predict="after")
        for rate in (0.1, 0.2):
            fields = {"settings": {"OPTIM.LR": rate}, "tuning": {"selection": "oracle"}}
            errors = [20 + 2 * more + at for at in range(6 if rate == 0.1 else 5)]
            write_record(tmp_path, "shot_im", errors, seed, predict="before", **fields)
    latex = to_latex(table_of(tmp_path))
    header, baseline, partial, ours = lines_of(latex)
    assert " ".join(header[:8]) == "Method Predicts Gauss. Shot Impul. Defoc. Glass Motion"
    assert header[8:] == ["Mean", r"$\Delta$", "$p$"]
    assert baseline[:3] == ["SHOT-IM (lr 0.1) {[}oracle{]}", "before", "22.0"]
    assert baseline[-2:] == [r"$+13.50${\scriptsize$\pm$1.00}", "0.031"]
    assert (partial[7:9], ours[2]) == (["--", "--"], r"\textbf{11.0}")
    assert "% The rows differ in prediction timing" in latex
    assert "documentclass" not in latex


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_a_fragment_with_awkward_names_compiles_with_booktabs_alone(tmp_path):
    names = [AWKWARD, '[a] -- "þ"']
    write_record(tmp_path, AWKWARD, [10, 20], names=names)
    for start in range(0, 256, 16):  # These rows have every character of Latin-1.
        write_record(tmp_path, "".join(map(chr, range(start, start + 16))), [10, 20], names=names)
    write_record(tmp_path, "[b]", [10, 20], names=names)
    (tmp_path / "table.tex").write_text(to_latex(table_of(tmp_path)), "utf-8")
    page = (
        r"\documentclass{article}\usepackage{booktabs}\begin{document}\input{table}\end{document}"
    )
    (tmp_path / "page.tex").write_text(page)
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "page.tex"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True)
    assert result.returncode == 0, result.stdout[-1000:]
