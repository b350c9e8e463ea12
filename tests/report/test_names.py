from cuplot_plugin.report.names import short_columns


def test_columns_name_a_severity_only_among_several():
    assert short_columns(["fog5", "fog5 (2)", "my_fog5"]) == ["Fog", "Fog (2)", "my_fog5"]
    assert short_columns(["fog1", "fog5", "clean"]) == ["Fog 1", "Fog 5", "Clean"]
