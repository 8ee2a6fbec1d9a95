# The `nuimages` preset: the GeoDiffusion paper's data-budget experiment, with DiffusionDet beside its Faster R-CNN.
# It needs GPUs for weeks. docs/method.md lists where it departs from the papers, and what has been run.

data:
  path: null             # the folder that holds samples/, v1.0-train/ and v1.0-val/
  format: auto
  val_percent: 20
  seed: 0
  keep_maskless: false   # as mmdetection3d's converter, which the paper used
  drawn_images: 320

budgets: [10, 25, 50, 75, 100]
arms: [real, subset, full]
detectors: [faster_rcnn, diffusiondet]
draws: [0]               # each draw repeats the subsets, the generators and their samples
seeds: [0]               # each seed repeats the detectors
rule: paper              # same steps, a larger batch with synthetic images, and flips only

augment:
  flip: 0.5
  shift: [0.16, 0.28]    # 256 pixels of 1600×900

generator:
  base: stable-diffusion-v1-5/stable-diffusion-v1-5   # or a folder in diffusers' layout
  size: [800, 456]
  grid: [400, 228]
  conditioning: tokens
  views: true
  scratch: {}            # unused with a base

finetune:
  steps: null
  epochs: 64
  batch: 64
  optimizer: adamw
  lr: 4.0e-5
  text_lr: 3.0e-5
  text_layer_decay: 0.95
  weight_decay: 0.01
  warmup: 3000
  decay: cosine
  clip: 1.0
  flip: 0.5
  empty_prompt: 0.1
  reweighting: {w: 2.0, p: 0.2, normalize: true}

layouts:
  min_area: 0.002
  per_image: 1
  per_shard: 128

sampler: {name: plms, steps: 100, guidance: 5.0}

faster_rcnn:             # R50-FPN on the 1× schedule
  size: [800, 456]
  backbone: {name: resnet50, weights: timm/resnet50.tv_in1k, stages: 4, width: 256}
  anchor: 32
  proposals: 1000
  rois: 512
  pool: 7
  head_width: 1024
  train: {steps: null, epochs: 12, batch: 16, optimizer: sgd, lr: 0.02, weight_decay: 1.0e-4, warmup: 500, decay: [0.6667, 0.9167], clip: null}

diffusiondet:            # the published size, on its own schedule of about 61 epochs
  size: [800, 456]
  backbone: {name: resnet50, weights: timm/resnet50.tv_in1k, stages: 4, width: 256}
  proposals: 500
  stages: 6
  heads: 8
  pool: 7
  pool_samples: 2
  level_size: 224
  dynamic_width: 64
  feedforward_width: 2048
  signal_scale: 2.0
  init: xavier
  train: {steps: null, epochs: 61, batch: 16, optimizer: adamw, lr: 2.5e-5, weight_decay: 1.0e-4, warmup: 1000, decay: [0.7778, 0.9333], clip: 1.0}

judge:                   # the Faster R-CNN that measures fidelity
  size: [800, 456]
  backbone: {name: resnet50, weights: timm/resnet50.tv_in1k, stages: 4, width: 256}
  anchor: 32
  proposals: 1000
  rois: 512
  pool: 7
  head_width: 1024
  train: {steps: null, epochs: 12, batch: 16, optimizer: sgd, lr: 0.02, weight_decay: 1.0e-4, warmup: 500, decay: [0.6667, 0.9167], clip: null}

evaluate:
  split: val
  diffusiondet: {boxes: 500, steps: 1}

fidelity:
  images: null           # a seeded sample of this many held-out layouts; null takes all

runtime:                 # changing these reruns nothing
  device: cuda
  jobs: 1                # stages side by side, on the one device
  threads: null
  workers: 4
  device_batch: 2        # raise it as far as the GPU's memory allows
  checkpoint_seconds: 900
