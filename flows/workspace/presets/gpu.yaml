about: Stable Diffusion 1.5, which `geodiffusion plan` fits to your data and your time.
budgets: [25, 100]
arms: [real, subset, paste]
detectors: [rtdetr]
models: {rtdetr: {kind: transformers, model: PekingU/rtdetr_v2_r50vd}}
verdict: {detector: rtdetr}
seeds: [0, 1, 2]
rule: equal
finetune: {batch: 16, warmup: 300}
layouts: {per_image: 64, enough: 2000, placing: {added: 3, rarity: 1.2}}
sampler: {name: dpm, steps: 50, guidance: 4.0}
mix: {share: 0.5}
paste: {per_image: 64, enough: 2000, placing: {added: 3, rarity: 1.2}}
faster_rcnn: &faster_rcnn {least_score: 0.001, train: {batch: 8}}
judge: *faster_rcnn
fidelity: {images: 500}
