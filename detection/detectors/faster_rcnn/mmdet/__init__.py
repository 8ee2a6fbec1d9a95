"""mmdetection's detectors, with no compiled extension. It needs the extra `geodiffusion[mmdet]`."""
