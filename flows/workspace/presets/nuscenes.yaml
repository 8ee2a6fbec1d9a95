about: The nuImages recipe with weather, time of day and 3D boxes. It needs GPUs for weeks.
extends: paper
generator: {weather: true, boxes: 3d}
