# cuplot_online at the least cost: only normalisation layers learn, each stage forwards only its own
# samples, and the gradient order is taken over the head, which needs no backward pass through the
# network.
# Generated from ../_routine.yaml.
_BASE_: cuplot_online.yaml
CURRICULUM:
  PARAMETERS: head
  CUMULATIVE: false
  OWN_ROWS: true
CUPLOT:
  LR_SCALE: 0
