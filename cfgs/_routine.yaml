# The configs that several data sets share. `make configs` writes <data set>/<name>.yaml from this.
# Each entry has the data sets that it is `for`, or groups of them; any `note`; and the keys. It
# starts from the data set's _base.yaml, unless it has a _BASE_, and a method's name
# sets MODEL.ADAPTATION. The other files are written by hand.
groups:
  cifar: [cifar10_c, cifar100_c]
  others: [cifar10_m35, domainnet, evis, folder, folder_c, office31, office_home, pacs, pacs_guitar, vlcs, yearbook]
# These take a method's config from another data set, unless they have an entry below.
like: {imagenet_r: imagenet_c, imagenet_a: imagenet_c, imagenet_v2: imagenet_c, imagenet_k: imagenet_c}

# Any method that takes steps can have these. docs/method.md gives the reasons.
add_ons: &add_ons
  CHANNELS_LAST: true
  TEST.RESTORE: true
  TEST.ASSUME_PHOTOS: true
  TEST.PREDICT: after
  OPTIM.BETA: 0.5
  LAYERS.FILTER_LR: 0.15
  LAYERS.WIDE_FILTER: true
  LAYERS.EARLY_LR: 1e-3
# CUPLOT's one recipe for corruptions.
recipe: &recipe
  <<: *add_ons
  LAYERS.FILTER_EVERY_STAGE: true
  CURRICULUM.PARAMETERS: head
  CUPLOT.ENTROPY: 1
  CUPLOT.DIVERSITY: 1
  CUPLOT.CLASS_PRIOR: true
  CUPLOT.PULL: 0.01
clip: &clip
  MODEL.USE_CLIP: true
  MODEL.ARCH: ViT-B-16
  MODEL.WEIGHTS: openai

configs:
  cmf:
    - for: [cifar, others]
    - for: [imagenet_c]
      OPTIM.METHOD: SGD
      OPTIM.LR: 2.5e-4
  cmf_recipe:
    - for: [cifar]
      note: With the add-ons of cuplot.yaml, which are restoration, the input filter, the early layers, less momentum, and predicting after the update.
      _BASE_: cmf.yaml
      <<: *add_ons
  cotta:
    - for: [cifar10_c, cifar10_m35]
    - for: [evis, folder, folder_c, office31, pacs, pacs_guitar, vlcs, yearbook]
      OPTIM.LR: 1e-4
  cuplot:
    - for: [cifar, imagenet_c, folder_c]
      note: "CUPLOT with the mean teacher and the recipe for corruptions, which was chosen on two small models' held-out corruptions. It uses no source data, and takes the model to be trained on photographs."
      <<: *recipe
    - for: [digits_c]
      note: The recipe for corruptions. Digits are no photographs, and a mirrored digit is no digit.
      <<: *recipe
      TEST.RESTORE: false
      TEST.ASSUME_PHOTOS: false
      CUPLOT.FLIP: false
    - for: [cifar10_m35, domainnet, evis, folder, office31, office_home, pacs, pacs_guitar, vlcs, yearbook]
      CUPLOT.TEACHER: false
    - for: [imagenet_r, imagenet_a, imagenet_v2, imagenet_k]
      CHANNELS_LAST: true
      CUPLOT.TEACHER: false
  cuplot_at:
    - for: [cifar]
      note: "CUPLOT-AT: all five severities are mixed, and the curriculum is told those of a share of the samples."
      _BASE_: cuplot_online.yaml
      CORRUPTION.SEVERITY: [1, 2, 3, 4, 5]
      CORRUPTION.MIX_SEVERITIES: true
      CURRICULUM.KNOWN_SHARE: 0.2
  cuplot_auto:
    - for: [cifar, others, imagenet_c]
      TEST.BATCH_SIZE: 64
      CHANNELS_LAST: true
  cuplot_entropy:
    - for: [cifar]
      note: Ordered by the prediction's entropy.
      _BASE_: cuplot_online.yaml
      CURRICULUM.CRITERION: entropy
      CURRICULUM.PARAMETERS: adapted
  cuplot_fast:
    - for: [cifar]
      note: "cuplot_online at the least cost: only normalisation layers learn, each stage forwards only its own samples, and the gradient order is taken over the head, which needs no backward pass through the network."
      _BASE_: cuplot_online.yaml
      CURRICULUM.PARAMETERS: head
      CURRICULUM.CUMULATIVE: false
      CURRICULUM.OWN_ROWS: true
      CUPLOT.LR_SCALE: 0
  cuplot_margin:
    - for: [cifar]
      note: Ordered by the prediction's margin.
      _BASE_: cuplot_online.yaml
      CURRICULUM.CRITERION: margin
      CURRICULUM.PARAMETERS: adapted
  cuplot_maximum:
    - for: [cifar]
      note: Ordered by the prediction's maximum.
      _BASE_: cuplot_online.yaml
      CURRICULUM.CRITERION: confidence
      CURRICULUM.PARAMETERS: adapted
  cuplot_nm:
    - for: [cifar, imagenet_c]
      note: "CUPLOT-NM: the whole batch in one stage."
      _BASE_: cuplot_online.yaml
      CURRICULUM.STAGES: 1
      CURRICULUM.PARAMETERS: adapted
    - for: [others]
      note: "CUPLOT-NM: the whole batch in one stage."
      _BASE_: cuplot.yaml
      CURRICULUM.STAGES: 1
    - for: [folder_c]
      note: "CUPLOT-NM: the whole batch in one stage."
      _BASE_: cuplot.yaml
      CURRICULUM.STAGES: 1
      CURRICULUM.PARAMETERS: adapted
  cuplot_reference:
    - for: [cifar, imagenet_c]
      note: "Not source-free: the recipe restores towards 256 source images, and not towards a formula."
      _BASE_: cuplot.yaml
      SOURCE.REFERENCE: 256
  cuplot_robust:
    - for: [cifar, folder, folder_c, imagenet_c]
      note: CUPLOT for tiny or class-sorted batches, where a batch's own statistics do harm.
      _BASE_: cuplot.yaml
      ROBUST.ENABLED: true
  deyo:
    - for: [cifar, others]
  deyo_curriculum:
    - for: [cifar, others, imagenet_c]
      _BASE_: deyo.yaml
      CURRICULUM.SPLIT_RATE: true
  deyo_curriculum_online:
    - for: [cifar]
      note: "The stream of the paper's Tables 1 and 16: reset for each corruption, batch 128."
      _BASE_: deyo_curriculum.yaml
      SETTING: reset_each_shift
      TEST.BATCH_SIZE: 128
  deyo_online:
    - for: [cifar]
      note: "The stream of the paper's Tables 1 and 16: reset for each corruption, batch 128."
      _BASE_: deyo.yaml
      SETTING: reset_each_shift
      TEST.BATCH_SIZE: 128
  deyo_recipe:
    - for: [cifar]
      note: With the add-ons of cuplot.yaml, which are restoration, the input filter, the early layers, less momentum, and predicting after the update.
      _BASE_: deyo.yaml
      <<: *add_ons
  dplot:
    - for: [cifar, others, imagenet_c]
  dplot_recipe:
    - for: [cifar]
      note: With the add-ons of cuplot.yaml, which are restoration, the input filter, the early layers, less momentum, and predicting after the update. It takes no source data.
      _BASE_: dplot.yaml
      <<: *add_ons
      SOURCE.ENABLED: false
  eata:
    - for: [cifar100_c, office_home]
      EATA.FISHER_ALPHA: 1
      EATA.D_MARGIN: 0.1
      SOURCE.NUM_SAMPLES: 2000
    - for: [cifar10_c, cifar10_m35, evis, folder, folder_c, office31, pacs, pacs_guitar, vlcs]
      EATA.FISHER_ALPHA: 1
      EATA.D_MARGIN: 0.4
      SOURCE.NUM_SAMPLES: 2000
  eta:
    - for: [cifar, others, imagenet_c]
      note: EATA without source data.
      _BASE_: eata.yaml
      SOURCE.ENABLED: false
  eta_recipe:
    - for: [cifar]
      note: With the add-ons of cuplot.yaml, which are restoration, the input filter, the early layers, less momentum, and predicting after the update.
      _BASE_: eta.yaml
      <<: *add_ons
  foa:
    - for: [cifar, others]
      note: Name a ViT in MODEL.ARCH.
      SOURCE.NUM_SAMPLES: 2000
    - for: [imagenet_c]
      MODEL.ARCH: vit_base_patch16_224
      SOURCE.NUM_SAMPLES: 2000
    - for: [imagenet_r]
      note: The released weight for ImageNet-R.
      _BASE_: ../imagenet_c/foa.yaml
      FOA.FITNESS_LAMBDA: 0.2
  lame:
    - for: [cifar, others, imagenet_c]
  memo:
    - for: [cifar, cifar10_m35]
      note: The released settings for CIFAR-10, with the BatchNorm prior of those for ImageNet. Each image is adapted to alone, whatever the batch size.
      OPTIM.LR: 5e-3
      OPTIM.MOMENTUM: 0
      BN.ALPHA: 0.0588
    - for: [domainnet, evis, folder, folder_c, imagenet_c, office31, office_home, pacs, pacs_guitar, vlcs, yearbook]
      note: The released settings for a ResNet-50. Each image is adapted to alone, whatever the batch size.
      TEST.N_AUGMENTATIONS: 64
      OPTIM.MOMENTUM: 0
      BN.ALPHA: 0.0588
  neo:
    - for: [cifar, imagenet_c]
      note: The variant for continual streams.
      NEO.RATE: 0.1
    - for: [others]
  norm_test:
    - for: [cifar, others, digits_c, imagenet_c]
  pl:
    - for: [cifar, imagenet_c]
      CHANNELS_LAST: true
      OPTIM.LR: 1e-4
    - for: [others]
      OPTIM.LR: 1e-4
  program:
    - for: [cifar, imagenet_c]
      note: "A reconstruction: PROGRAM has no public code."
      CHANNELS_LAST: true
      OPTIM.LR: 1e-4
    - for: [others]
      note: "A reconstruction: PROGRAM has no public code."
      OPTIM.LR: 1e-4
  rdumb:
    - for: [cifar, others]
      EATA.D_MARGIN: 0.4
    - for: [imagenet_c]
      OPTIM.METHOD: SGD
      OPTIM.LR: 2.5e-4
  rem:
    - for: [cifar, others]
      note: Name a ViT in MODEL.ARCH.
    - for: [imagenet_c]
      MODEL.ARCH: vit_base_patch16_224
      TEST.BATCH_SIZE: 50
  rmt:
    - for: [cifar, cifar10_m35]
    - for: [domainnet, evis, folder, folder_c, office31, office_home, pacs, pacs_guitar, vlcs, yearbook]
      OPTIM.LR: 1e-4
  rmt_curriculum:
    - for: [cifar, imagenet_c]
      note: "RMT in CUPLOT's stages: the nearest working thing to the paper's Table 6 entry."
      _BASE_: rmt.yaml
  rmt_source_free:
    - for: [cifar, others, imagenet_c]
      note: RMT with no warm-up, no replay and no source prototypes.
      _BASE_: rmt.yaml
      SOURCE.ENABLED: false
  roid:
    - for: [cifar, others]
  roid_recipe:
    - for: [cifar]
      note: With the add-ons of cuplot.yaml, which are restoration, the input filter, the early layers, less momentum, and predicting after the update.
      _BASE_: roid.yaml
      <<: *add_ons
  rotta:
    - for: [cifar, others, imagenet_c]
  sar:
    - for: [cifar, others]
  shot_im:
    - for: [cifar]
      note: The learning rate is the released code's, as all layers but the head learn.
      CHANNELS_LAST: true
      OPTIM.LR: 1e-4
    - for: [others]
      note: The learning rate is the released code's, as all layers but the head learn.
      OPTIM.LR: 1e-4
  shot_im_curriculum:
    - for: [cifar, others, imagenet_c]
      _BASE_: shot_im.yaml
      CURRICULUM.SPLIT_RATE: true
  shot_im_curriculum_online:
    - for: [cifar]
      note: "The stream of the paper's Tables 1 and 16: reset for each corruption, batch 128."
      _BASE_: shot_im_curriculum.yaml
      SETTING: reset_each_shift
      TEST.BATCH_SIZE: 128
  shot_im_online:
    - for: [cifar]
      note: "The stream of the paper's Tables 1 and 16: reset for each corruption, batch 128."
      _BASE_: shot_im.yaml
      SETTING: reset_each_shift
      TEST.BATCH_SIZE: 128
  shot_im_recipe:
    - for: [cifar]
      note: With the add-ons of cuplot.yaml, which are restoration, the input filter, the early layers, less momentum, and predicting after the update.
      _BASE_: shot_im.yaml
      <<: *add_ons
  source:
    - for: [cifar, others, digits_c, imagenet_c]
  spa:
    - for: [cifar, cifar10_m35]
      note: The published settings for a ResNet, with patches that are as fine as 16 pixels are in 224.
      OPTIM.LR: 2.5e-3
      SPA.MASK_RATIO: 0.1
      SPA.NOISE_RATIO: 0.1
      SPA.PREDICTOR_SCALE: 10
      SPA.PATCH: 2
    - for: [domainnet, evis, folder, folder_c, imagenet_c, office31, office_home, pacs, pacs_guitar, vlcs, yearbook]
      note: The published settings for a ResNet. For ViT-B, they are the keys' defaults.
      OPTIM.LR: 2.5e-3
      SPA.MASK_RATIO: 0.1
      SPA.NOISE_RATIO: 0.1
      SPA.PREDICTOR_SCALE: 10
  spa_recipe:
    - for: [cifar]
      note: With the add-ons of cuplot.yaml, which are restoration, the input filter, the early layers, less momentum, and predicting after the update. It steps with Adam, which the add-ons' learning rates are for.
      _BASE_: spa.yaml
      <<: *add_ons
      OPTIM.METHOD: Adam
      OPTIM.LR: 1e-3
  t3a:
    - for: [cifar, others, imagenet_c]
  tast:
    - for: [cifar, others, imagenet_c]
  tast_bn:
    - for: [cifar, others, imagenet_c]
  tent:
    - for: [cifar, others]
  tent_curriculum:
    - for: [cifar, imagenet_c]
      _BASE_: tent.yaml
      CURRICULUM.SPLIT_RATE: true
  tpt:
    - for: [imagenet_c]
      note: Each image is adapted to alone, whatever the batch size.
      <<: *clip
    - for: [cifar, others]
      note: Each image is adapted to alone, whatever the batch size. As released, sets other than ImageNet's get AugMix.
      <<: *clip
      MODEL.CKPT_PATH: ""
      TPT.AUGMIX: true
  tsd:
    - for: [cifar, imagenet_c]
      CHANNELS_LAST: true
      OPTIM.LR: 1e-4
    - for: [others]
      OPTIM.LR: 1e-4
  tsd_curriculum:
    - for: [cifar, others, imagenet_c]
      note: "TSD in disjoint stages: the nearest working thing to the CUPLOT of the paper's online tables."
      _BASE_: tsd.yaml
      CURRICULUM.CUMULATIVE: false
  zerosiam:
    - for: [cifar, others]
    - for: [imagenet_c]
      note: The published learning rates for a ResNet-50 with GroupNorm. For ViT-B, both are 5e-3.
      OPTIM.METHOD: SGD
      OPTIM.LR: 2.5e-3
      OPTIM.NESTEROV: false
      ZEROSIAM.PREDICTOR_SCALE: 10
