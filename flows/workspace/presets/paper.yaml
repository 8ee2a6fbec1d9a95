about: What the paper's presets share, from the authors' code.
finetune: {lr_scaling: linear, reweighting: {classes: {truck: 2.0, bicycle: 2.0, motorcycle: 2.0}}}
