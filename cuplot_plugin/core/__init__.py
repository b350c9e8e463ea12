"""What the author of a method needs to read.

- `adapter.py`: `Adapter`, the base of every method. It takes a batch in, and holds the state.
- `method.py`: `Method`, an adapter that takes gradient steps on a loss.
- `updater.py`: the optimiser, and the one update step.
- `traits.py`: the class keywords with which a method declares its behaviour.
- `registry.py`: finding a method by its name.

`curriculum/stage.py` has what a loss is computed from, and `blocks` has teachers, banks and losses.

A batch goes through `Adapter.forward`, `Method.forward_and_adapt` and `Method.take_steps`. That
runs `curriculum.loop.stage_loop`, calls `loss_calculation` on each stage, and hands the loss to
`Updater.step`. `adapt()` puts a `serving.Session` round all of this, and benchmarks do not.
"""
