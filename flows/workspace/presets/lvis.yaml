# The `lvis` preset: the COCO recipe on LVIS v1, with its protocol, repeat-factor sampling and the federated loss.
# It needs GPUs for weeks. docs/paper.md lists where it departs from the papers, and what has been run.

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

budgets: [10, 25, 50, 75, 100]   # percents of the real training images
arms: [real, subset, full]   # subset: the generator sees the budget; full: it sees everything; paste, repeat: cheap rivals
detectors: [faster_rcnn, diffusiondet]
draws: [0]               # each draw repeats the subsets, the generators and their samples
seeds: [0]               # each seed repeats the detectors; a verdict needs several
rule: paper              # equal: same steps, batch, flips and shifts in every arm; paper: larger batch, flips only
verdict: {detector: faster_rcnn, arm: subset, budget: 100, published: null}   # the headline comparison

augment:
  flip: 0.5
  shift: [0.16, 0.28]    # at most, as fractions of width and height

generator:
  base: stable-diffusion-v1-5/stable-diffusion-v1-5   # a Stable Diffusion folder or Hugging Face name; null trains from scratch
  released: null         # a checkpoint in the authors' format, used as it is in the full arm
  size: [800, 456]
  grid: [400, 228]       # location bins across and down
  conditioning: tokens   # or tokens+canvas
  views: false
  weather: false         # name the weather and the time of day
  boxes: 2d
  scratch: {widths: [48, 64], text_width: 64, text_layers: 2, prompt_tokens: 112}

finetune:
  steps: null
  epochs: 60             # or passes over the budget, in place of steps
  batch: 64
  optimizer: adamw
  lr: 4.0e-5
  lr_batch: 64           # the batch that the rates are for; they follow a change of batch
  text_lr: 3.0e-5
  text_layer_decay: 0.95
  weight_decay: 0.01
  warmup: 3000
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
  per_image: 1           # synthetic images for each real one
  enough: null           # fewer for each, once there are this many in all
  placing: {added: 0, rarity: 1.0, favour: {}}   # objects added to each layout
  rearrange: 0.0         # the share of boxes moved to new places
  real_backgrounds: 0.0  # the share of images that are inpainted into the real one
  redraw: 0.5            # the share of such an image's objects that are redrawn
  restage: {night: 0.0, rain: 0.0}
  per_shard: 128

sampler: {name: dpm, steps: 50, guidance: 4.0, guided: 1.0, fast: false, as_released: true}
audit: {by: [], action: ignore, seen: 0.3, sure: 0.8}   # by: [faster_rcnn] checks the synthetic labels
mix: {share: null, real_finish: 0.0}   # the extra images' share of training; the last part that is real only
paste: {size: [800, 456], per_image: 1, enough: null, placing: {added: 3, rarity: 1.0, favour: {}}}
repeat: {threshold: 0.01}

faster_rcnn:
  size: [800, 456]
  backbone: {name: resnet50, weights: timm/resnet50.tv_in1k, stages: 4, width: 256}
  start: null            # your own detector's weights
  mmdet: null            # null is torchvision's; faster_rcnn, or a config, is mmdet's
  anchor: 32             # pixels at stride 4; it doubles with each level
  proposals: 1000
  rois: 512
  pool: 7
  head_width: 1024
  detections: 300
  least_score: 0.0001
  jitter: {scale: [1.0, 1.0], crop: 0.0}
  repeat_threshold: 0.001
  train: {steps: null, epochs: 12, batch: 16, optimizer: sgd, lr: 0.02, lr_batch: 16, weight_decay: 1.0e-4, warmup: 500, decay: [0.6667, 0.9167], clip: null, ema: null}

diffusiondet:
  size: [800, 456]
  backbone: {name: resnet50, weights: timm/resnet50.tv_in1k, stages: 4, width: 256}
  start: null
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
  federated: 50
  jitter: {scale: [0.6, 1.0], crop: 0.5}
  repeat_threshold: 0.001
  train: {steps: null, epochs: 43, batch: 16, optimizer: adamw, lr: 2.5e-5, lr_batch: 16, weight_decay: 1.0e-4, warmup: 1000, decay: [0.7778, 0.9259], clip: 1.0, ema: null}

judge:                   # the Faster R-CNN that measures fidelity
  size: [800, 456]
  backbone: {name: resnet50, weights: timm/resnet50.tv_in1k, stages: 4, width: 256}
  start: null
  mmdet: null
  anchor: 32
  proposals: 1000
  rois: 512
  pool: 7
  head_width: 1024
  detections: 300
  least_score: 0.0001
  jitter: {scale: [1.0, 1.0], crop: 0.0}
  repeat_threshold: 0.001
  train: {steps: null, epochs: 12, batch: 16, optimizer: sgd, lr: 0.02, lr_batch: 16, weight_decay: 1.0e-4, warmup: 500, decay: [0.6667, 0.9167], clip: null, ema: null}

evaluate:
  split: val             # or test, once the settings are chosen
  diffusiondet: {boxes: 500, steps: 1}

fidelity:
  images: null           # a seeded sample of this many held-out layouts; null takes all
  min_area: 0.0
  boxes: null
  moved: true            # also score flipped and shifted layouts
  inception: standard    # standard gives FID
  dinov2: facebook/dinov2-large
  dinov2_side: 224

runtime:                 # changing these reruns nothing
  device: auto
  precision: bf16
  compile: false         # the generator, on a GPU
  jobs: 8                # the most stages side by side
  processes: 1           # for each training or sampling stage
  threads: null          # for each process; null shares the cores
  workers: 4
  device_batch: 4
  gradient_checkpointing: true
  checkpoint_seconds: 900
  retries: 2
  dask: null             # a Dask scheduler's address
