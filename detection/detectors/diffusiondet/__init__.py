"""DiffusionDet (Chen et al., ICCV 2023): detection as the denoising of random boxes."""
