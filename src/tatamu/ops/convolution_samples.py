"""Convolutions for the tests. Between them, they reach every algorithm of every back end."""

from tatamu.ops.record import Sample

SAMPLES = [
    Sample((2, 3, 6, 7), (5, 3, 2, 3), (5,)),
    Sample((1, 19, 5, 8), (35, 19, 3, 2), stride=(2, 1), padding=((1, 1), (2, 2))),
    Sample((3, 8, 9, 7), (17, 8, 2, 3), (17,), stride=(2, 3), dilation=(2, 2), padding="same"),
    Sample((2, 6, 3, 2), (70, 6, 1, 1), stride=(2, 2), padding=((2, 0), (0, 1))),
    Sample((19, 1, 6, 5), (6, 1, 3, 2), (6,), padding=((2, 2), (1, 1))),
    Sample((33, 6, 5, 6), (7, 6, 2, 3), (7,), stride=(1, 2), padding=((1, 1), (1, 1))),
    Sample((3, 37, 9, 14), (83, 37, 3, 3), (83,), padding=((1, 1), (1, 1))),
    Sample((5, 33, 11, 10), (40, 33, 5, 4), padding=((3, 0), (5, 1))),
    Sample((4, 3, 41, 36), (48, 3, 7, 7), stride=(2, 2), padding=((3, 3), (2, 2))),
    Sample((9, 32, 14, 27), (160, 32, 3, 3), stride=(2, 2), padding=((1, 1), (1, 1))),
    Sample((2, 700, 3, 5), (70, 700, 2, 1), stride=(2, 1), padding=((1, 0), (0, 0))),
    Sample((2, 32, 4, 3), (64, 16, 2, 3), padding=((0, 1), (1, 1)), groups=2),
    Sample((2, 19, 5, 6), (19, 1, 3, 2), stride=(2, 1), padding=((1, 1), (1, 1)), groups=19),
    Sample((2, 6, 5, 4), (9, 2, 2, 3), dilation=(2, 1), padding=((1, 0), (1, 1)), groups=3),
]
