from tests.methods.plain_loops import assert_learns_as_a_plain_loop, entropy_of


def test_tent_is_its_plain_loop():
    assert_learns_as_a_plain_loop("tent", "norm", 1e-3, lambda logits: entropy_of(logits).mean())
