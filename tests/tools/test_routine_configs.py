from cuplot_plugin.config.load import SHIPPED
from tools.routine_configs import GENERATED, routine_configs


def test_the_routine_configs_are_those_of_their_table():
    texts = {path: path.read_text("utf-8") for path in SHIPPED.rglob("*.yaml")}
    generated = {path: text for path, text in texts.items() if GENERATED in text}
    assert generated == routine_configs(), "run `make configs`"
