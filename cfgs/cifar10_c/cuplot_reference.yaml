# Not source-free: the recipe restores towards 256 source images, and not towards a formula.
# Generated from ../_routine.yaml.
_BASE_: cuplot.yaml
SOURCE:
  REFERENCE: 256
