"""The classes of the published protocols, in their order."""


def _names(text: str) -> list[str]:
    return text.split(", ")


VOC = _names(
    "aeroplane, bicycle, bird, boat, bottle, bus, car, cat, chair, cow, diningtable, dog, "
    "horse, motorbike, person, pottedplant, sheep, sofa, train, tvmonitor"
)
# By ascending category id.
COCO = _names(
    "person, bicycle, car, motorcycle, airplane, bus, train, truck, boat, traffic light, "
    "fire hydrant, stop sign, parking meter, bench, bird, cat, dog, horse, sheep, cow, "
    "elephant, bear, zebra, giraffe, backpack, umbrella, handbag, tie, suitcase, frisbee, "
    "skis, snowboard, sports ball, kite, baseball bat, baseball glove, skateboard, surfboard, "
    "tennis racket, bottle, wine glass, cup, fork, knife, spoon, bowl, banana, apple, "
    "sandwich, orange, broccoli, carrot, hot dog, pizza, donut, cake, chair, couch, "
    "potted plant, bed, dining table, toilet, tv, laptop, mouse, remote, keyboard, "
    "cell phone, microwave, oven, toaster, sink, refrigerator, book, clock, vase, scissors, "
    "teddy bear, hair drier, toothbrush"
)
COCO_TO_VOC = {
    "airplane": "aeroplane",
    "dining table": "diningtable",
    "motorcycle": "motorbike",
    "potted plant": "pottedplant",
    "couch": "sofa",
    "tv": "tvmonitor",
}

_OUTDOORS_AND_APPLIANCES = _names(
    "truck, traffic light, fire hydrant, stop sign, parking meter, bench, elephant, bear, "
    "zebra, giraffe, backpack, umbrella, handbag, tie, suitcase, microwave, oven, toaster, "
    "sink, refrigerator"
)
_SPORTS_AND_FOOD = _names(
    "frisbee, skis, snowboard, sports ball, kite, baseball bat, baseball glove, skateboard, "
    "surfboard, tennis racket, banana, apple, sandwich, orange, broccoli, carrot, hot dog, "
    "pizza, donut, cake"
)
_INDOORS = _names(
    "bed, toilet, laptop, mouse, remote, keyboard, cell phone, book, clock, vase, scissors, "
    "teddy bear, hair drier, toothbrush, wine glass, cup, fork, knife, spoon, bowl"
)
M_OWODB = [VOC, _OUTDOORS_AND_APPLIANCES, _SPORTS_AND_FOOD, _INDOORS]

_ANIMALS_AND_VEHICLES = _names(
    "airplane, bicycle, bird, boat, bus, car, cat, cow, dog, horse, motorcycle, sheep, train, "
    "elephant, bear, zebra, giraffe, truck, person"
)
_OUTDOORS_AND_FURNITURE = _names(
    "traffic light, fire hydrant, stop sign, parking meter, bench, chair, dining table, "
    "potted plant, backpack, umbrella, handbag, tie, suitcase, microwave, oven, toaster, "
    "sink, refrigerator, bed, toilet, couch"
)
S_OWODB = [_ANIMALS_AND_VEHICLES, _OUTDOORS_AND_FURNITURE, _SPORTS_AND_FOOD]
S_OWODB.append([name for name in COCO if not any(name in task for task in S_OWODB)])
