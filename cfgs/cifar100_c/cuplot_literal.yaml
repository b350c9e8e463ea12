# The paper's equations as printed, for study. It makes a model worse, and takes a backward pass for
# each sample. docs/method.md gives the reasons.
_BASE_: cuplot_online.yaml
OPTIM:
  LR: 1e-4
CURRICULUM:
  CUMULATIVE: false # Eq. 2
  REFERENCE: sum # Eq. 5
  EXACT: true # Eq. 4
  PARAMETERS: adapted
CUPLOT:
  AS_PRINTED: true # Eq. 3, 4, 8 and 9
  ADAPT_HEAD: true # Eq. 3 updates all of Θ, at one rate
  LR_SCALE: 1
  TEMPERATURE: 1
