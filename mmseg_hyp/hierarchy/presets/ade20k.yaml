# ADE20K's 150 classes on three levels. This grouping is model-labelled: it is not the dataset's
# own, nor that of any paper, so scores above Level 0 do not compare with published ones.
nature:
  sky: [sky]
  vegetation: [tree, grass, plant, flower, palm]
  terrain: [earth, mountain, field, rock, sand, hill, land]
  water body: [water, sea, river, waterfall, lake]
structure:
  building: [building, house, skyscraper, hovel, tower, booth, tent, grandstand]
  room surface: [wall, floor, ceiling, column, fireplace, stage]
  opening: [windowpane, door, screen door]
  way: [road, sidewalk, path, runway, dirt track, bridge, pier]
  steps: [stairs, stairway, step, escalator]
  barrier: [fence, railing, bannister]
  street fixture: [pole, streetlight, traffic light, awning, canopy, fountain, swimming pool]
furnishing:
  seating: [chair, sofa, armchair, seat, bench, swivel chair, ottoman, stool]
  sleeping: [bed, cradle]
  work surface: [table, desk, counter, pool table, coffee table, countertop, kitchen island, bar]
  storage: [cabinet, shelf, wardrobe, chest of drawers, case, bookcase, buffet]
  textile: [curtain, rug, cushion, pillow, blind, towel, apparel, blanket]
  lighting: [lamp, light, chandelier, sconce]
  sanitary: [bathtub, sink, toilet, shower]
  decoration: [painting, mirror, base, sculpture, vase, clock]
object:
  appliance: [refrigerator, stove, washer, oven, microwave, dishwasher, hood, fan, radiator]
  machine: [arcade machine, conveyer belt]
  electronics: [computer, television receiver, screen, crt screen, monitor]
  container: [box, bottle, barrel, basket, bag, tank, pot, ashcan]
  meal: [food, tray, plate, glass]
  sign: [signboard, poster, trade name, bulletin board, flag]
  pastime: [book, plaything, ball]
mover:
  living: [person, animal]
  road vehicle: [car, bus, truck, van, minibike, bicycle]
  craft: [boat, ship, airplane]
