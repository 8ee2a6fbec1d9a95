about: Small models, which `geodiffusion plan` fits to your data and your time.
extends: small
arms: [real, subset, paste]
seeds: [0, 1, 2]
augment: {shift: [0.05, 0.05]}
layouts: {placing: {rarity: 1.2}}
paste: {placing: {rarity: 1.2}}
fidelity: {images: 48}
faster_rcnn: &faster_rcnn
  backbone: {weights: timm/resnet18.tv_in1k, lr_factor: 0.2}
  repeat_threshold: 0.3
  proposals: 150
  positives: 0.5
  shared_boxes: true
  least_score: 0.001
  train: {optimizer: muon, lr: 2.0e-3}
judge: *faster_rcnn
diffusiondet:
  backbone: {weights: timm/resnet18.tv_in1k, lr_factor: 0.2}
  repeat_threshold: 0.3
