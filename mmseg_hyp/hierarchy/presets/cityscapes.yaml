# The classes that Cityscapes evaluates, under its own categories.
flat: [road, sidewalk]
construction: [building, wall, fence]
object: [pole, traffic light, traffic sign]
nature: [vegetation, terrain]
sky: [sky]
human: [person, rider]
vehicle: [car, truck, bus, train, motorcycle, bicycle]
