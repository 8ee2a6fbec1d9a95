# The `cpu` preset: small models that a laptop trains in minutes. docs/settings.md explains every key.

data:
  path: null             # a nuImages, COCO, Pascal VOC or YOLO folder; null draws street scenes
  format: auto
  val_percent: 20        # held out if the dataset has no validation split
  seed: 0
  keep_maskless: true    # nuImages objects that have a box but no mask
  drawn_images: 320

budgets: [25, 100]       # percents of the real training images
arms: [real, subset]     # real: no synthetic images; subset: the generator sees the budget; full: it sees everything
detectors: [faster_rcnn, diffusiondet]
draws: [0]               # each draw repeats the subsets, the generators and their samples
seeds: [0]               # each seed repeats the detectors
rule: equal              # equal: same steps, batch, flips and shifts in every arm; paper: larger batch, flips only

augment:
  flip: 0.5
  shift: [0.16, 0.28]    # at most, as fractions of width and height

generator:
  base: null             # a Stable Diffusion folder or Hugging Face name; null trains from scratch
  size: [128, 96]
  grid: [64, 48]         # location bins across and down
  conditioning: tokens+canvas   # tokens alone is the paper, and too slow to learn at this size
  views: true
  scratch: {widths: [48, 64], text_width: 64, text_layers: 2, prompt_tokens: 112}

finetune:
  steps: 700
  epochs: null           # or passes over the budget, in place of steps
  batch: 4
  optimizer: muon        # from scratch, it learns faster than the paper's adamw
  lr: 3.0e-3
  text_lr: 1.0e-3
  text_layer_decay: 0.95
  weight_decay: 0.01
  warmup: 30
  decay: cosine
  clip: 1.0
  flip: 0.5
  empty_prompt: 0.1
  reweighting: {w: 2.0, p: 0.2, normalize: true}

layouts:
  min_area: 0.002        # smaller boxes, as a fraction of the image, are not asked for
  per_image: 1           # synthetic images for each real one
  per_shard: 256

sampler: {name: ddim, steps: 4, guidance: 1.5}

faster_rcnn:
  size: [128, 96]
  backbone: {name: resnet18, weights: timm/resnet18.a1_in1k, stages: 2, width: 64}
  anchor: 8              # pixels at stride 4; it doubles with each level
  proposals: 100
  rois: 64
  pool: 5
  head_width: 256
  train: {steps: 400, epochs: null, batch: 4, optimizer: adamw, lr: 1.0e-3, weight_decay: 1.0e-4, warmup: 50, decay: cosine, clip: 1.0}

diffusiondet:
  size: [128, 96]
  backbone: {name: resnet18, weights: timm/resnet18.a1_in1k, stages: 2, width: 48}
  proposals: 80
  stages: 4
  heads: 4
  pool: 5
  pool_samples: 1
  level_size: 256
  dynamic_width: 8
  feedforward_width: 128
  signal_scale: 2.0
  init: still            # the published xavier does not settle in a run this short
  train: {steps: 1400, epochs: null, batch: 2, optimizer: adamw, lr: 1.5e-3, weight_decay: 1.0e-4, warmup: 50, decay: cosine, clip: 1.0}

judge:                   # the Faster R-CNN that measures fidelity
  size: [128, 96]
  backbone: {name: resnet18, weights: timm/resnet18.a1_in1k, stages: 2, width: 64}
  anchor: 8
  proposals: 100
  rois: 64
  pool: 5
  head_width: 256
  train: {steps: 400, epochs: null, batch: 4, optimizer: adamw, lr: 1.0e-3, weight_decay: 1.0e-4, warmup: 50, decay: cosine, clip: 1.0}

evaluate:
  split: val             # or test, once the settings are chosen
  diffusiondet: {boxes: 200, steps: 4}

fidelity:
  images: null           # a seeded sample of this many held-out layouts; null takes all

runtime:                 # changing these reruns nothing
  device: auto
  jobs: 2                # stages side by side
  threads: null          # for each stage; null shares the cores between jobs
  workers: 0
  device_batch: 8
  checkpoint_seconds: 30
