about: Every stage, as small as can be. It checks a set-up and a dataset, and its scores mean nothing.
extends: small
budgets: [50]
data: {drawn_images: 32}
evaluate: {diffusiondet: {boxes: 32, steps: 2}}
generator: {size: [64, 48], grid: [32, 24], scratch: {widths: [16, 32], text_width: 16, text_layers: 1, prompt_tokens: 77}}
finetune: {steps: 8}
layouts: {per_image: 1, enough: null, placing: {added: 0}, rearrange: 0.0}
sampler: {steps: 2, guidance: 1.5}
check: {features: null}
mix: {share: null}
paste: {size: [64, 48], per_image: 1, enough: null, placing: {added: 3}}
faster_rcnn: &faster_rcnn {size: [64, 48], backbone: {width: 16}, proposals: 32, rois: 16, head_width: 32, train: {steps: 8}}
judge: *faster_rcnn
diffusiondet: {size: [64, 48], backbone: {width: 16}, proposals: 32, stages: 2, level_size: 96, feedforward_width: 32, train: {steps: 8}}
fidelity: {images: 16, dinov2: null}
runtime: {precision: fp32}
