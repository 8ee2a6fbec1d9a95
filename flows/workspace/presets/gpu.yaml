about: Stable Diffusion 1.5, tuned on your own data. Run `geodiffusion status --estimate` first.
budgets: [25, 100]
arms: [real, subset]
detectors: [faster_rcnn]
seeds: [0, 1, 2]
rule: equal
sampler: {name: dpm, steps: 50, guidance: 4.0}
fidelity: {images: 2000}
