about: The small models, set for the drawn street scenes so that a run takes minutes. It is not planned.
extends: cpu
arms: [real, subset]
detectors: [faster_rcnn]
seeds: [0, 1, 2, 3]
generator: {size: [160, 96], window: [48, 48], grid: [24, 24], conditioning: tokens+canvas+exemplars}
finetune: {steps: 400, batch: 8}
layouts: {real_backgrounds: 1.0, aim: true, keep_aspect: true, enough: 600}
sampler: {steps: 2}
paste: {size: [160, 96], keep_aspect: true, enough: 600}
faster_rcnn: &faster_rcnn {size: [160, 96], keep_aspect: true, proposals: 100, train: {steps: 500}}
judge: *faster_rcnn
fidelity: {images: 32, moved: false}
