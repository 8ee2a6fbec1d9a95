about: The COCO recipe on LVIS v1, with repeat-factor sampling and the federated loss. It needs GPUs for weeks.
extends: coco
data: {stuff: false}
verdict: {published: null}
faster_rcnn: &faster_rcnn {mmdet: null, detections: 300, least_score: 0.0001, repeat_threshold: 0.001}
judge: *faster_rcnn
diffusiondet: {federated: 50, repeat_threshold: 0.001, train: {epochs: 43, decay: [0.7778, 0.9259]}}
fidelity: {min_area: 0.0, boxes: null}
