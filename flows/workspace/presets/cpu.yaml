# The `cpu` preset: small models that a laptop trains in minutes. docs/settings.md explains every key.

data:
  path: null             # a nuImages, nuScenes, COCO, LVIS, VOC or YOLO dataset; null draws street scenes
  format: auto
  val_percent: 20        # held out if the dataset has no validation split
  test_percent: 0
  seed: 0
  group: null
  box_format: auto
  box_units: auto
  first_class: null
  crowds: auto
  pixel_range: null
  keep_maskless: true    # nuImages objects that have a box but no mask
  stuff: false           # COCO-Stuff's regions, for the generator
  skip_broken: false     # go on without missing or broken images
  score_duplicates: false   # held-out images that repeat a training image
  drawn_images: 320

budgets: [25, 100]       # percents of the real training images
arms: [real, subset]     # subset: the generator sees the budget; full: it sees everything; paste, repeat: cheap rivals
detectors: [faster_rcnn, diffusiondet]
draws: [0]               # each draw repeats the subsets, the generators and their samples
seeds: [0]               # each seed repeats the detectors; a verdict needs several
rule: equal              # equal: same steps, batch, flips and shifts in every arm; paper: larger batch, flips only
verdict: {detector: faster_rcnn, arm: subset, budget: smallest, published: null}   # the headline comparison

augment:
  flip: 0.5
  shift: [0.16, 0.28]    # at most, as fractions of width and height

generator:
  base: null             # a Stable Diffusion folder or Hugging Face name; null trains from scratch
  released: null         # a checkpoint in the authors' format, used as it is in the full arm
  size: [128, 96]
  grid: [64, 48]         # location bins across and down
  conditioning: tokens+canvas   # tokens alone is the paper, and too slow to learn at this size
  views: true
  weather: false         # name the weather and the time of day
  boxes: 2d
  scratch: {widths: [48, 64], text_width: 64, text_layers: 2, prompt_tokens: 112}

finetune:
  steps: 700
  epochs: null           # or passes over the budget, in place of steps
  batch: 4
  optimizer: muon
  lr: 3.0e-3
  lr_batch: 4            # the batch that the rates are for; they follow a change of batch
  text_lr: 1.0e-3
  text_layer_decay: 0.95
  weight_decay: 0.01
  warmup: 30
  decay: cosine
  clip: 1.0
  ema: null
  flip: 0.5
  empty_prompt: 0.1
  reweighting: {w: 2.0, p: 0.2, normalize: true}
  tune: all              # or tokens, or lora
  lora_rank: 16
  freeze_tokens: false
  untrained_text: false

layouts:
  min_area: 0.002        # smaller boxes, as a fraction of the image, are not asked for
  per_image: 64          # synthetic images for each real one
  enough: 1300           # fewer for each, once there are this many in all
  placing: {added: 6, rarity: 1.0, favour: {}}   # objects added to each layout
  rearrange: 0.5         # the share of boxes moved to new places
  real_backgrounds: 0.0  # the share of images that are inpainted into the real one
  redraw: 0.5            # the share of such an image's objects that are redrawn
  restage: {night: 0.0, rain: 0.0}
  per_shard: 256

sampler: {name: ddim, steps: 4, guidance: 1.0, guided: 1.0, fast: false, as_released: true}
audit: {by: [], action: ignore, seen: 0.3, sure: 0.8}   # by: [faster_rcnn] checks the synthetic labels
mix: {share: 0.5, real_finish: 0.0}   # the extra images' share of training; the last part that is real only
paste: {size: [128, 96], per_image: 64, enough: 1300, placing: {added: 6, rarity: 1.0, favour: {}}}
repeat: {threshold: 1.0}

faster_rcnn:
  size: [128, 96]
  backbone: {name: resnet18, weights: timm/resnet18.a1_in1k, stages: 2, width: 64}
  start: null            # your own detector's weights
  mmdet: null            # null is torchvision's; faster_rcnn, or a config, is mmdet's
  anchor: 8              # pixels at stride 4; it doubles with each level
  proposals: 100
  rois: 64
  pool: 5
  head_width: 256
  detections: 100
  least_score: 0.05
  jitter: {scale: [1.0, 1.0], crop: 0.0}
  repeat_threshold: 0.0
  train: {steps: 400, epochs: null, batch: 4, optimizer: adamw, lr: 1.0e-3, lr_batch: 4, weight_decay: 1.0e-4, warmup: 50, decay: cosine, clip: 1.0, ema: null}

diffusiondet:
  size: [128, 96]
  backbone: {name: resnet18, weights: timm/resnet18.a1_in1k, stages: 2, width: 48}
  start: null
  proposals: 120
  stages: 4
  heads: 4
  pool: 4
  pool_samples: 2
  level_size: 256
  dynamic_width: 8
  feedforward_width: 128
  signal_scale: 2.0
  init: still
  federated: null
  jitter: {scale: [1.0, 1.0], crop: 0.0}
  repeat_threshold: 0.0
  train: {steps: 1000, epochs: null, batch: 2, optimizer: muon, lr: 2.0e-3, lr_batch: 2, weight_decay: 1.0e-4, warmup: 50, decay: cosine, clip: 1.0, ema: null}

judge:                   # the Faster R-CNN that measures fidelity
  size: [128, 96]
  backbone: {name: resnet18, weights: timm/resnet18.a1_in1k, stages: 2, width: 64}
  start: null
  mmdet: null
  anchor: 8
  proposals: 100
  rois: 64
  pool: 5
  head_width: 256
  detections: 100
  least_score: 0.05
  jitter: {scale: [1.0, 1.0], crop: 0.0}
  repeat_threshold: 0.0
  train: {steps: 400, epochs: null, batch: 4, optimizer: adamw, lr: 1.0e-3, lr_batch: 4, weight_decay: 1.0e-4, warmup: 50, decay: cosine, clip: 1.0, ema: null}

evaluate:
  split: val             # or test, once the settings are chosen
  diffusiondet: {boxes: 200, steps: 4}

fidelity:
  images: null           # a seeded sample of this many held-out layouts; null takes all
  min_area: 0.0
  boxes: null
  moved: true            # also score flipped and shifted layouts
  inception: null        # standard gives FID
  dinov2: facebook/dinov2-small
  dinov2_side: 112

runtime:                 # changing these reruns nothing
  device: auto
  precision: fp32
  compile: false         # the generator, on a GPU
  jobs: 2                # the most stages side by side
  processes: 1           # for each training or sampling stage
  threads: null          # for each process; null shares the cores
  workers: 0
  device_batch: 8
  gradient_checkpointing: false
  checkpoint_seconds: 30
  retries: 2
  dask: null             # a Dask scheduler's address
