"""The class names of the published sets whose files do not have any, in the order of the labels."""

_CIFAR_10 = "airplane automobile bird cat deer dog frog horse ship truck"
_CIFAR_100 = """
    apple aquarium_fish baby bear beaver bed bee beetle bicycle bottle bowl boy bridge bus
    butterfly camel can castle caterpillar cattle chair chimpanzee clock cloud cockroach couch
    crab crocodile cup dinosaur dolphin elephant flatfish forest fox girl hamster house kangaroo
    keyboard lamp lawn_mower leopard lion lizard lobster man maple_tree motorcycle mountain mouse
    mushroom oak_tree orange orchid otter palm_tree pear pickup_truck pine_tree plain plate poppy
    porcupine possum rabbit raccoon ray road rocket rose sea seal shark shrew skunk skyscraper
    snail snake spider squirrel streetcar sunflower sweet_pepper table tank telephone television
    tiger tractor train trout tulip turtle wardrobe whale willow_tree wolf woman worm
"""
_DIGITS = "zero one two three four five six seven eight nine"

CLASS_NAMES = {  # The keys are values of CORRUPTION.DATASET.
    "cifar10_c": _CIFAR_10.split(),
    "cifar10_m35": _CIFAR_10.split(),
    "cifar100_c": _CIFAR_100.split(),
    "digits_c": _DIGITS.split(),
}
