about: The paper's COCO-Stuff generator, and detectors for COCO's 80 things. It needs GPUs for weeks.
extends: paper
data: {stuff: true}
verdict: {budget: 100, published: coco}
generator: {views: false}
finetune: {epochs: 60}
sampler: {name: dpm, steps: 50, guidance: 4.0}
repeat: {threshold: 0.01}
faster_rcnn: &faster_rcnn {mmdet: faster_rcnn}
judge: *faster_rcnn
fidelity: {min_area: 0.02, boxes: [3, 8]}
