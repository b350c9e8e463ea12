# The two examples together. `cuplot train` makes the model from it, in seconds.
_BASE_: digits_c/source.yaml
MODEL:
  ADAPTATION: examples/margin.py:Margin
  CKPT_PATH: "{CKPT_DIR}/worn_digits.safetensors"
CORRUPTION:
  DATASET: examples/worn_digits.py:WornDigits
  TYPE: [faded, smudged]
TEST:
  KEEP_SAMPLES: 0
TRAIN:
  STEPS: 200
  LR: 1e-2
  SCHEDULE: one_cycle
