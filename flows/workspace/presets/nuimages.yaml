about: The GeoDiffusion paper's experiment, with DiffusionDet beside its Faster R-CNN. It needs GPUs for weeks.
extends: paper
data: {keep_maskless: false}
verdict: {published: nuimages}
faster_rcnn: &faster_rcnn {mmdet: faster_rcnn}
judge: *faster_rcnn
