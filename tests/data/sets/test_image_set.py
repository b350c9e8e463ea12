"""A user's own subclass of `ImageSet`."""

import pytest

from cuplot_plugin.base.errors import InputError
from cuplot_plugin.data.sets import registry
from cuplot_plugin.data.sets.image_set import DataRequest, ImageSet, check_data_set_class
from tests.data.odd_files import exif_with, save


class Mine(ImageSet):
    classes, side, domains = 1, 8, ("day",)

    def samples(self, domain, severity):
        return []


@pytest.mark.parametrize(
    ("name", "value"),
    [("domains", "night"), ("held_out", "night"), ("ungraded", "night"), ("severities", 5)],
)
def test_a_tuple_without_its_comma_is_refused(name, value):
    with pytest.raises(InputError, match=rf"comma: {name} = \({value!r},\)"):
        check_data_set_class(type("Slip", (Mine,), {name: value}))


def test_domains_that_are_no_text_are_refused():
    with pytest.raises(InputError, match="2012, which is no string"):
        check_data_set_class(type("Years", (Mine,), {"domains": (2012, 2013)}))


@pytest.mark.parametrize("is_set_first", [True, False])
def test_a_missing_comma_is_refused_on_an_instance_too(tmp_path, monkeypatch, is_set_first):
    class Late(Mine):
        def __init__(self, request):
            if is_set_first:
                self.domains = "night"
            super().__init__(request)
            if not is_set_first:
                self.domains = "night"

    monkeypatch.setattr(registry, "data_set_class", lambda name: Late)
    with pytest.raises(InputError, match=r"domains = \('night',\)"):
        registry.open_data_set(DataRequest("late", tmp_path))


def test_its_source_folder_is_turned_upright_as_its_stream_is(tmp_path):
    (tmp_path / "cat").mkdir()
    save(tmp_path / "cat" / "a.jpg", exif=exif_with({274: 6}))
    source = Mine(DataRequest("mine", tmp_path, source_folder=tmp_path)).source()["source"]
    assert source.read(0).shape == (3, 16, 12)
