"""GeoDiffusion (Chen et al., ICLR 2024): images drawn to a layout of boxes. Needs no workspace."""
