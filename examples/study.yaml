# The example method, plain and hooked, beside two of ours.
base: margin.yaml
needs:
  models: margin.yaml
grid:
  MODEL.ADAPTATION: [source, tent, examples/margin.py:Margin, examples/margin.py:Margin_curriculum]
