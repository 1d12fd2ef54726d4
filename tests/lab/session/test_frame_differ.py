import math

import numpy as np
from msgspec import Struct

from bendlab.lab.session.frame_differ import FrameDiffer


class Frame(Struct):
    rasters: list
    loss: float


def make_frame(pixel=0.0):
    return Frame([np.array([pixel, math.nan]), None], float("nan"))


def test_equal_values_are_not_sent_again():
    differ = FrameDiffer()
    assert differ.diff_frame("plane", make_frame()).keys() == {"rasters", "loss"}
    assert differ.diff_frame("plane", make_frame()) == {}
    assert differ.diff_frame("plane", make_frame(1.0)).keys() == {"rasters"}


def test_change_of_view_sends_every_field():
    differ = FrameDiffer()
    differ.diff_frame("plane", make_frame())
    assert differ.diff_frame("block", make_frame()).keys() == {"rasters", "loss"}
