import pytest

from cuplot_plugin.base.errors import InputError
from tests.data.sets.miniatures import opened


@pytest.mark.parametrize(
    ("name", "remedy"),
    [
        ("pacs", "drive.google.com.* unpack it in"),
        ("yearbook", "drive.google.com.* put it there"),
        ("evis", "Copy EVIS_40 there"),
        ("folder", "Point it at your images"),
    ],
)
def test_a_set_without_a_stable_link_says_what_to_get(tmp_path, name, remedy):
    with pytest.raises(InputError, match=remedy):
        opened(name, tmp_path)
