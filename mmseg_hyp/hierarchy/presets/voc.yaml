# Pascal VOC's classes, under the four groups of the challenge's class list.
background: [background]
person: [person]
animal: [bird, cat, cow, dog, horse, sheep]
vehicle: [aeroplane, bicycle, boat, bus, car, motorbike, train]
indoor: [bottle, chair, diningtable, pottedplant, sofa, tvmonitor]
