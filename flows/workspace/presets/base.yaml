# What the presets share: the paper's generator and the published detectors.
# A key that no preset states has the default of its settings class.
budgets: [10, 25, 50, 75, 100]
arms: [real, subset, full]
detectors: [faster_rcnn, diffusiondet]
seeds: [0]
draws: [0]
rule: paper
evaluate: {split: val}
equal: {zoom: [0.7, 1.4], colour: 0.25, mosaic: 0.5, average: true, hide_unlabelled: true}
generator:
  base: stable-diffusion-v1-5/stable-diffusion-v1-5
  size: [800, 456]
  scratch: {widths: [48, 64], prompt_tokens: 112, positions: true}
finetune: {epochs: 64, batch: 64, lr: 4.0e-5, lr_batch: 64, weight_decay: 0.01, warmup: 3000, clip: 1.0}
layouts: {per_shard: 128}
check: {features: facebook/dinov2-small}
paste: {size: [800, 456]}
faster_rcnn: &faster_rcnn
  train: {epochs: 12, batch: 16, optimizer: sgd, lr: 0.02, lr_batch: 16, warmup: 500, decay: [0.6667, 0.9167]}
judge: *faster_rcnn
diffusiondet:
  jitter: {scale: [0.6, 1.0], crop: 0.5}
  train: {epochs: 61, batch: 16, lr: 2.5e-5, lr_batch: 16, warmup: 1000, decay: [0.7778, 0.9333], clip: 1.0}
fidelity: {images: null, inception: standard, dinov2: facebook/dinov2-large}
runtime: {jobs: 8, workers: 4, device_batch: 4, gradient_checkpointing: true, checkpoint_seconds: 900}
