about: What the presets for a CPU share. Benchmarks use it too.
budgets: [25, 100]
arms: [real, subset]
rule: equal
evaluate: {diffusiondet: {boxes: 200, steps: 4}}
generator:
  base: null
  size: [128, 96]
  grid: [64, 48]
  conditioning: tokens+canvas
finetune: {steps: 700, epochs: null, batch: 4, optimizer: muon, lr: 3.0e-3, lr_batch: 4, text_lr: 1.0e-3, warmup: 30}
layouts: {per_image: 64, enough: 1300, placing: {added: 6}, rearrange: 0.5, per_shard: 256}
sampler: {name: ddim, steps: 4, guidance: 1.0}
mix: {share: 0.5}
paste: {size: [128, 96], per_image: 64, enough: 1300, placing: {added: 6}}
repeat: {threshold: 1.0}
faster_rcnn: &faster_rcnn
  size: [128, 96]
  backbone: {name: resnet18, weights: timm/resnet18.a1_in1k, stages: 2, width: 64}
  anchor: 8
  proposals: 100
  rois: 64
  pool: 5
  head_width: 256
  train: {steps: 400, epochs: null, batch: 4, optimizer: adamw, lr: 1.0e-3, lr_batch: 4, warmup: 50, decay: cosine, clip: 1.0}
judge: *faster_rcnn
diffusiondet:
  size: [128, 96]
  backbone: {name: resnet18, weights: timm/resnet18.a1_in1k, stages: 2, width: 48}
  proposals: 120
  stages: 4
  heads: 4
  pool: 4
  level_size: 256
  dynamic_width: 8
  feedforward_width: 128
  init: still
  jitter: {scale: [1.0, 1.0], crop: 0.0}
  train: {steps: 1000, epochs: null, batch: 2, optimizer: muon, lr: 2.0e-3, lr_batch: 2, warmup: 50, decay: cosine}
fidelity: {inception: null, dinov2: facebook/dinov2-small, dinov2_side: 112}
runtime: {jobs: 2, workers: 0, device_batch: 8, gradient_checkpointing: false, checkpoint_seconds: 30}
