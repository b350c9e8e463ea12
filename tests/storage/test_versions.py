import numpy as np
import pytest

from cuplot_plugin.storage.versions import DamagedFileError, NewerFormatError, read_versioned


def require_jobs(content):
    return content["jobs"].keys()


@pytest.mark.parametrize("stored", [1, 2])
def test_the_current_and_earlier_formats_are_read(tmp_path, stored):
    path = tmp_path / "a.json"
    path.write_text(f'{{"format_version": {stored}, "jobs": {{}}}}')
    content = read_versioned(path, "", version=2, validate=require_jobs)
    assert content == {"format_version": stored, "jobs": {}}


def test_a_later_format_is_not_called_damaged_although_its_fields_differ(tmp_path):
    path = tmp_path / "a.json"
    path.write_text('{"format_version": 2}')
    with pytest.raises(NewerFormatError, match=r"version 2\. Upgrade"):
        read_versioned(path, "", validate=require_jobs)


@pytest.mark.parametrize(
    "text",
    [
        None,
        "",
        "[1]",
        "{}",
        '{"format_version": null}',
        '{"format_version": 0, "jobs": {}}',
        '{"format_version": 1}',
        '{"format_version": 1, "jobs": 3}',
    ],
)
def test_a_missing_or_damaged_file_is_named_with_the_remedy(tmp_path, text):
    path = tmp_path / "a.json"
    if text is not None:
        path.write_text(text)
    with pytest.raises(DamagedFileError, match=r"a\.json is (missing|damaged).* Start again\.$"):
        read_versioned(path, "Start again.", validate=require_jobs)


def test_another_kind_of_file_is_read_with_its_own_loader(tmp_path):
    def load(path):
        with path.open("rb") as file, np.load(file) as arrays:
            return dict(arrays)

    path = tmp_path / "a.npz"
    np.savez(path, format_version=1, errors=[3, 4])
    assert read_versioned(path, "", load=load)["errors"].tolist() == [3, 4]
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(DamagedFileError):
        read_versioned(path, "", load=load)
