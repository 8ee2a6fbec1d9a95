# The `demo` preset. The small models, set for the drawn street scenes so that a run takes minutes. It is not planned.
# Most experiments change only the lists at the top, and data.path. docs/settings.md says more of each key.

budgets: [25, 100]              # How much of the real training data each experiment gets, in whole percents.
arms: [real, subset]            # What the detectors train on: real, subset, full, paste, repeat, or a name from sources or variants.
detectors: [faster_rcnn]        # The detectors to train: faster_rcnn, diffusiondet, or a name from models.
seeds: [0, 1, 2, 3]             # Each seed repeats the detectors, and an interval needs several.
draws: [0]                      # Each draw repeats the choice of images, the generator and its samples too.
rule: equal                     # How arms are kept comparable. (equal, paper)
trial: false                    # Before a run pays for a generator, check that the first detector can learn the real data, and stop if not.
sources: {}                     # Labelled images that were made elsewhere, such as {renders: {path: ../renders}}.
variants: {}                    # The subset arm with other settings, such as {subset_bold: {sampler: {variation: 0.5}}}.
models: {}                      # Your own detectors, such as {detr: {kind: transformers, model: facebook/detr-resnet-50}}.

# The dataset, and how it is read and split.
data:
  path: null                    # The dataset's folder, zip or annotation file.
  format: auto                  # Set it if the folder holds labels in several formats. (auto, coco, voc, yolo, kitti, bdd100k, huggingface, nuimages, nuscenes)
  box_format: auto              # What a box's numbers mean, where the file does not show it. (auto, xywh, xyxy, cxcywh, polygon)
  box_units: auto               # What they are measured in. (auto, pixels, fractions, percent)
  first_class: null             # If boxes number the classes by their place in the list, the first one's number.
  crowds: auto                  # Whether boxes marked as crowds are regions to ignore, or single objects. (auto, ignore, objects)
  pixel_range: null             # The values of deep images that become black and white.
  skip_broken: false            # Go on without images that are missing or cannot be read.
  val_percent: 20               # How much to hold out if the dataset has no validation split.
  test_percent: 0               # How much to hold out as a test split, if the dataset has none.
  seed: 0                       # Another seed asks for a new split.
  group: null                   # A regular expression that finds an image's clip, patient or site in its path.
  keep_maskless: true           # Keep nuImages objects that have a box but no mask. mmdetection3d's converter drops them.
  stuff: false                  # Read COCO-Stuff's files too.
  score_duplicates: false       # Score held-out images even if they repeat a training image.
  drawn_images: 320             # How many street scenes to render.

# The headline: the one comparison whose interval is not widened for being among many.
verdict:
  detector: faster_rcnn         # Its detector.
  arm: subset                   # The arm that it compares with real.
  budget: smallest              # Its budget: a percent, or smallest.
  metric: mAP                   # What every comparison is measured by. (mAP, AP50, AP75)
  classes: null                 # The classes that it is averaged over.
  smallest_gain: 1.0            # The smallest gain that would be of use to you, in points.
  published: null               # Show the paper's figures for this dataset in the report.

# How detectors are scored.
evaluate:
  split: val                    # The held-out images for scores and fidelity. (val, test)
  diffusiondet:                 # DiffusionDet at test time.
    boxes: 200                  # Random boxes to start from.
    steps: 4                    # Denoising steps.

# The moves that layouts get, and real images too under the equal rule.
augment:
  flip: 0.5                     # The chance of a left-right flip.
  shift: [0.05, 0.05]           # The furthest shift, as fractions of width and height.

# What every detector gets under the rule equal, as a practitioner would train it.
equal:
  zoom: [0.7, 1.4]              # Each image is enlarged by a factor from this range.
  colour: 0.25                  # The largest change of brightness, contrast and saturation.
  flip_vertical: 0.0            # The chance that an image is turned upside down.
  mosaic: 0.5                   # The chance that an image shares its frame with three others.
  average: true                 # Keep an average of the weights over about the last tenth of the steps, unless train.ema sets another.
  hide_unlabelled: true         # Paint out crowds, ignored regions and the slivers of objects that a crop cuts off, so that none is taught as background.

# The diffusion model that draws the boxes named in its prompt.
generator:
  base: null                    # A Stable Diffusion folder or Hugging Face name, or null for a small model from scratch.
  released: null                # A checkpoint in the authors' format, used with no fine-tuning.
  size: [160, 96]               # The width and height of generated images.
  window: [48, 48]              # With exemplars, the U-Net works on a window of this size around each object that changes.
  grid: [24, 24]                # Location bins across and down.
  conditioning: tokens+canvas+exemplars  # How the layout reaches the model. (tokens, tokens+canvas, tokens+canvas+exemplars)
  views: true                   # Name the camera in the prompt, where the data has one.
  weather: false                # Name the weather and the time of day, where the data has them.
  boxes: 2d                     # Two corners for each box, or the eight projected ones where the data has them. (2d, 3d)
  scratch:                      # The small model that is built when there is no base.
    widths: [48, 64]            # The U-Net's channels at each resolution, in multiples of 16.
    text_width: 64              # The text encoder's width.
    text_layers: 2              # The text encoder's layers.
    prompt_tokens: 112          # The longest prompt.
    positions: true             # With conditioning: tokens, tell each cell of the U-Net where it is, and let all of them read the prompt.

# How the generator learns from the real images.
finetune:
  steps: 400                    # Gradient steps.
  steps_images: null            # The number of real images that steps is right for.
  epochs: null                  # Passes over the budget's real images.
  batch: 8                      # Images in each step.
  optimizer: muon               # The optimiser. (adamw, sgd, muon)
  lr: 0.003                     # The peak learning rate.
  lr_batch: 4                   # The batch that lr is right for.
  weight_decay: 0.01            # The optimiser's weight decay.
  warmup: 30                    # Steps of linear warm-up.
  decay: cosine                 # cosine, or a list of the fractions of the run at which the rate drops tenfold.
  clip: 1.0                     # The largest gradient norm, or null.
  ema: null                     # The decay of a moving average of the weights, or null.
  lr_scaling: sqrt              # How the rates follow a batch other than lr_batch. (sqrt, linear)
  text_lr: 0.001                # The rate of the text encoder's top layer.
  text_layer_decay: 0.95        # The factor on that rate for each layer further down.
  flip: 0.5                     # The share of images that are mirrored.
  empty_prompt: 0.1             # The share of images shown with no layout, which guidance needs.
  object_crops: 0.0             # With exemplars, the share of images that are replaced by an enlarged crop of one of their objects.
  reweighting:                  # The paper's weights on the loss inside boxes.
    w: 2.0                      # How much more a box's cells weigh than the background's.
    p: 0.2                      # How much more small boxes weigh than large ones.
    classes: {}                 # A factor on that for each class that you name, such as {truck: 2.0}.
    normalize: true             # Scale each image's weights to a mean of 1.
    unnamed: 1.0                # The factor on the weight of objects that the prompt does not name: crowds, and boxes past its length.
  tune: all                     # Which weights move. (all, tokens, lora)
  lora_rank: 16                 # The rank of those updates.
  freeze_tokens: false          # Keep the location tokens at their start, as one of the paper's ablations does.
  untrained_text: false         # Start the text encoder from random weights, as another does.

# The layouts that the generator is asked to draw.
layouts:
  per_image: 64                 # New images for each real one.
  enough: 600                   # Make fewer for each image once there would be this many in all.
  placing:                      # Which objects are added to a layout or pasted into an image.
    added: 6                    # How many to add to each image, where there is room.
    rarity: 1.2                 # 0 picks classes as often as they occur, 1 picks all alike, and more picks the rare ones most.
    favour: {}                  # A factor on that for each class that you name, such as {bus: 3}.
  min_area: 0.002               # Boxes under this fraction of the image are not asked for.
  keep_aspect: true             # Store each image in the shape of its real source.
  rearrange: 0.5                # The share of a layout's boxes that give way to another of their class, elsewhere.
  real_backgrounds: 1.0         # The share of images that are inpainted into the real one.
  redraw: 0.5                   # The share of such an image's objects that are redrawn.
  aim: true                     # Add more objects of the classes that the first real-only detector is weak at, as judged on the budget's own images.
  images_of: {}                 # Further images, each with a new object of a class that you name, such as {bus: 200}.
  words: []                     # Phrases of your own for Stable Diffusion, such as [in fog, at dusk].
  restage:                      # Layouts that are asked for under other conditions than their source's.
    night: 0.0                  # The share asked for at night.
    rain: 0.0                   # The share asked for in rain.
  per_shard: 256                # Images in a shard.

# How images are sampled from the generator.
sampler:
  name: ddim                    # The solver. (plms, dpm, ddim)
  steps: 2                      # Denoising steps.
  guidance: 1.0                 # The scale of classifier-free guidance.
  guided: 1.0                   # The share of the steps, from the first, that are guided.
  reuse: 1                      # Run the whole U-Net at one step in this many.
  variation: 0.0                # With exemplars, how much of their detail is left to the generator.
  fast: false                   # True uses dpm with 20 guided steps in place of these.
  as_released: true             # Sample a released checkpoint with its own solver, steps and guidance.

# A check that the generator's objects can be recognised, halfway through fine-tuning and before sampling.
check:
  features: facebook/dinov2-small  # The DINOv2 model that compares them with the budget's real objects, or null for no check.
  objects: 64                   # How many objects are judged.
  least: 0.5                    # A generator has failed if it scores under this share of what real objects score.
  stop: true                    # Do not sample a generator that has failed.

# How an arm's extra images join its real ones.
mix:
  share: 0.5                    # Their share of the images that a detector sees, or a list of shares to compare.
  real_finish: 0.0              # The last part of training, which sees real images alone.

# A check of the synthetic labels by a detector that saw only the budget's real images.
audit:
  by: []                        # One detector in a list, or [] for no audit.
  action: ignore                # What happens to a doubted region. (report, drop, ignore)
  seen: 0.3                     # A box counts as drawn if the auditor gives it this score.
  sure: 0.8                     # An object with no box counts as there if the auditor gives it this score.

# How the generator's images are measured.
fidelity:
  images: 32                    # How many held-out layouts to generate, or null for all.
  min_area: 0.0                 # Boxes under this fraction of the image are not asked for, and are ignored on both sides.
  boxes: null                   # Use only layouts with [least, most] boxes, once small ones are left out.
  moved: false                  # Also score flipped and shifted layouts.
  inception: null               # standard gives FID.
  dinov2: facebook/dinov2-small  # A DINOv2 model for a second distance, or null.
  dinov2_side: 112              # The side of the images that it sees, a multiple of 14.

# The paste arm, which pastes the budget's own objects into its images: rescaled, flipped and feathered.
paste:
  per_image: 64                 # New images for each real one.
  enough: 600                   # Make fewer for each image once there would be this many in all.
  placing:                      # Which objects are added to a layout or pasted into an image.
    added: 6                    # How many to add to each image, where there is room.
    rarity: 1.2                 # 0 picks classes as often as they occur, 1 picks all alike, and more picks the rare ones most.
    favour: {}                  # A factor on that for each class that you name, such as {bus: 3}.
  size: [160, 96]               # The width and height of its images.
  keep_aspect: true             # Scale each image to fit size, upright or on its side, and stretch none.

# The repeat arm, which shows images that hold rare classes more often.
repeat:
  threshold: 1.0                # Images are repeated if they hold a class that is in less than this share of them.

# Faster R-CNN.
faster_rcnn:
  size: [160, 96]               # Every image is scaled to this width and height.
  keep_aspect: true             # Scale each image to fit size, upright or on its side, and stretch none.
  crop_size: null               # Train on crops of this width and height.
  tile_size: null               # Detect in overlapping tiles of this width and height.
  jitter:                       # Multi-scale and crop augmentation.
    scale: [1.0, 1.0]           # Each batch is seen at the detector's size times a factor from this range.
    crop: 0.0                   # The chance that an image is first cut to a window of 60 to 100% of each side.
  repeat_threshold: 0.3         # Repeat-factor sampling in every arm, as LVIS recipes have it.
  train:                        # How long and how fast a model trains.
    steps: 500                  # Gradient steps.
    steps_images: null          # The number of real images that steps is right for.
    epochs: null                # Passes over the budget's real images.
    batch: 4                    # Images in each step.
    optimizer: muon             # The optimiser. (adamw, sgd, muon)
    lr: 0.002                   # The peak learning rate.
    lr_batch: 4                 # The batch that lr is right for.
    weight_decay: 0.0001        # The optimiser's weight decay.
    warmup: 50                  # Steps of linear warm-up.
    decay: cosine               # cosine, or a list of the fractions of the run at which the rate drops tenfold.
    clip: 1.0                   # The largest gradient norm, or null.
    ema: null                   # The decay of a moving average of the weights, or null.
  backbone:                     # An ImageNet ResNet with frozen batch norm, or a Swin transformer, under a feature pyramid.
    name: resnet18              # The architecture. (resnet18, resnet34, resnet50, resnet101, swin_tiny, swin_small, swin_base)
    weights: timm/resnet18.tv_in1k  # A timm repository on Hugging Face, or a safetensors file with timm's key names.
    stages: 2                   # How many residual stages are kept, from 2 to 4.
    width: 64                   # The pyramid's channels.
    lr_factor: 0.2              # Its pretrained layers learn at this share of the rate.
  start: null                   # Your own weights to start from, in place of ImageNet's.
  mmdet: null                   # Null is torchvision's model.
  anchor: 8                     # The anchors' side at stride 4, in pixels.
  proposals: 100                # Regions kept in an image at test time.
  rois: 64                      # Regions sampled in an image for the head's loss.
  positives: 0.5                # The largest share of those that lie on objects.
  shared_boxes: true            # All classes share the head's box regression, so that rare ones learn it from the others.
  pool: 5                       # Cells along each side of a pooled region.
  head_width: 256               # The width of the box head's layers.
  detections: 100               # The most detections in an image.
  least_score: 0.001            # The lowest score that is kept.

# DiffusionDet.
diffusiondet:
  size: [128, 96]               # Every image is scaled to this width and height.
  keep_aspect: false            # Scale each image to fit size, upright or on its side, and stretch none.
  crop_size: null               # Train on crops of this width and height.
  tile_size: null               # Detect in overlapping tiles of this width and height.
  jitter:                       # Multi-scale and crop augmentation.
    scale: [1.0, 1.0]           # Each batch is seen at the detector's size times a factor from this range.
    crop: 0.0                   # The chance that an image is first cut to a window of 60 to 100% of each side.
  repeat_threshold: 0.3         # Repeat-factor sampling in every arm, as LVIS recipes have it.
  train:                        # How long and how fast a model trains.
    steps: 1000                 # Gradient steps.
    steps_images: null          # The number of real images that steps is right for.
    epochs: null                # Passes over the budget's real images.
    batch: 2                    # Images in each step.
    optimizer: muon             # The optimiser. (adamw, sgd, muon)
    lr: 0.002                   # The peak learning rate.
    lr_batch: 2                 # The batch that lr is right for.
    weight_decay: 0.0001        # The optimiser's weight decay.
    warmup: 50                  # Steps of linear warm-up.
    decay: cosine               # cosine, or a list of the fractions of the run at which the rate drops tenfold.
    clip: 1.0                   # The largest gradient norm, or null.
    ema: null                   # The decay of a moving average of the weights, or null.
  backbone:                     # An ImageNet ResNet with frozen batch norm, or a Swin transformer, under a feature pyramid.
    name: resnet18              # The architecture. (resnet18, resnet34, resnet50, resnet101, swin_tiny, swin_small, swin_base)
    weights: timm/resnet18.tv_in1k  # A timm repository on Hugging Face, or a safetensors file with timm's key names.
    stages: 2                   # How many residual stages are kept, from 2 to 4.
    width: 48                   # The pyramid's channels.
    lr_factor: 0.2              # Its pretrained layers learn at this share of the rate.
  start: null                   # Your own weights to start from, in place of ImageNet's.
  proposals: 120                # Noisy boxes in an image in training.
  stages: 4                     # The decoder's layers.
  heads: 4                      # The decoder's attention heads.
  pool: 4                       # Cells along each side of a pooled region.
  pool_samples: 2               # Samples along each side of such a cell.
  level_size: 256               # A box with this side, in pixels, is pooled at stride 16.
  dynamic_width: 8              # The channels of the dynamic convolution.
  feedforward_width: 128        # The width of the decoder's feed-forward layers.
  signal_scale: 2.0             # Boxes are mapped to plus or minus this before noise is added.
  init: still                   # The decoder's starting weights. (xavier, still)
  federated: null               # For LVIS, how many classes each step's loss covers.

# The Faster R-CNN that measures fidelity.
judge:
  size: [160, 96]               # Every image is scaled to this width and height.
  keep_aspect: true             # Scale each image to fit size, upright or on its side, and stretch none.
  crop_size: null               # Train on crops of this width and height.
  tile_size: null               # Detect in overlapping tiles of this width and height.
  jitter:                       # Multi-scale and crop augmentation.
    scale: [1.0, 1.0]           # Each batch is seen at the detector's size times a factor from this range.
    crop: 0.0                   # The chance that an image is first cut to a window of 60 to 100% of each side.
  repeat_threshold: 0.3         # Repeat-factor sampling in every arm, as LVIS recipes have it.
  train:                        # How long and how fast a model trains.
    steps: 500                  # Gradient steps.
    steps_images: null          # The number of real images that steps is right for.
    epochs: null                # Passes over the budget's real images.
    batch: 4                    # Images in each step.
    optimizer: muon             # The optimiser. (adamw, sgd, muon)
    lr: 0.002                   # The peak learning rate.
    lr_batch: 4                 # The batch that lr is right for.
    weight_decay: 0.0001        # The optimiser's weight decay.
    warmup: 50                  # Steps of linear warm-up.
    decay: cosine               # cosine, or a list of the fractions of the run at which the rate drops tenfold.
    clip: 1.0                   # The largest gradient norm, or null.
    ema: null                   # The decay of a moving average of the weights, or null.
  backbone:                     # An ImageNet ResNet with frozen batch norm, or a Swin transformer, under a feature pyramid.
    name: resnet18              # The architecture. (resnet18, resnet34, resnet50, resnet101, swin_tiny, swin_small, swin_base)
    weights: timm/resnet18.tv_in1k  # A timm repository on Hugging Face, or a safetensors file with timm's key names.
    stages: 2                   # How many residual stages are kept, from 2 to 4.
    width: 64                   # The pyramid's channels.
    lr_factor: 0.2              # Its pretrained layers learn at this share of the rate.
  start: null                   # Your own weights to start from, in place of ImageNet's.
  mmdet: null                   # Null is torchvision's model.
  anchor: 8                     # The anchors' side at stride 4, in pixels.
  proposals: 100                # Regions kept in an image at test time.
  rois: 64                      # Regions sampled in an image for the head's loss.
  positives: 0.5                # The largest share of those that lie on objects.
  shared_boxes: true            # All classes share the head's box regression, so that rare ones learn it from the others.
  pool: 5                       # Cells along each side of a pooled region.
  head_width: 256               # The width of the box head's layers.
  detections: 100               # The most detections in an image.
  least_score: 0.001            # The lowest score that is kept.

watch_source: false             # Also rerun a stage when the code that it imports is edited.

# How the work meets the hardware.
runtime:
  device: auto                  # Where models run. (auto, cpu, cuda)
  gpu_memory: null              # The most of a GPU's memory to use, in GB.
  precision: auto               # Of training and sampling. (auto, fp32, bf16, fp16)
  compile: false                # On a GPU, run the generator through torch.compile.
  jobs: 2                       # The most stages that run side by side.
  processes: 1                  # Processes, and so GPUs, that one training or sampling stage spans.
  threads: null                 # CPU threads for each process.
  workers: 0                    # Further processes that load the batches of each training process.
  device_batch: 8               # The most images on a device at once.
  gradient_checkpointing: false  # Fine-tune in less memory, and more time.
  checkpoint_seconds: 30.0      # The time between a training's checkpoints.
  retries: 2                    # More tries for a stage that fails for a reason other than bad input.
  fork: true                    # Start stages from a process that has already imported torch.
  dask: null                    # The address of a Dask scheduler, whose workers then run the stages.
