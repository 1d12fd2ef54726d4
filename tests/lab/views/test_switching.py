import pytest

import bendlab as bl
from bendlab.engine.tasks import run_to_completion
from bendlab.lab.model.block import LabeledPoint
from bendlab.lab.model.scene import create_default_scene
from bendlab.lab.model.workspaces import get_workspace
from bendlab.lab.session.actions import RestoreUserNetwork, TransferNetwork
from bendlab.lab.session.session import Session
from bendlab.lab.storage.scene_links import decode_link, encode_link
from bendlab.lab.views.editing import set_field, set_fields
from bendlab.lab.views.switching import is_user_network_hidden

NETWORK = bl.mlp([2, 5, 1], seed=3)
CLASSIFIER = bl.Scene(
    bl.mlp([2, 5, 3], seed=3),
    window=(-5, 5, -5, 5),
    scale=(1, 20),
    samples=(LabeledPoint("a", (1, 2)),),
    classes=("cat", "dog", "owl"),
)


def perform_action(scene, action):
    session = Session(scene)
    run_to_completion(session.perform_action(action))
    return session.scene


def test_user_network_follows_through_every_view_that_can_show_it():
    scene = bl.Scene(NETWORK)
    for view in ["depth", "train", "backprop", "train", "depth", "plane"]:
        scene = decode_link(encode_link(set_field(scene, "view", view)))
        assert scene.network == NETWORK
        assert not is_user_network_hidden(scene)


def test_edits_follow_the_user_network():
    scene = set_fields(bl.Scene(NETWORK), {"view": "train"})
    scene = set_fields(scene, {"view": "depth", "unit_weight": 7})
    edited = scene.network
    assert edited != NETWORK
    assert set_field(scene, "view", "plane").network == edited
    scene = set_field(scene, "view", "train")
    assert scene.network == edited
    assert set_field(scene.replace(network=NETWORK, epoch=3), "view", "plane").network == NETWORK


def test_classifier_is_kept_while_train_shows_its_own_network():
    scene = set_field(CLASSIFIER, "view", "depth")
    assert get_workspace(scene) == get_workspace(CLASSIFIER)
    scene = set_field(scene, "view", "train")
    assert is_user_network_hidden(scene)
    assert (scene.samples, scene.classes) == ((), ())
    assert get_workspace(set_field(scene, "view", "plane")) == get_workspace(CLASSIFIER)


@pytest.mark.parametrize(
    ("scene", "view", "settings"),
    [
        (CLASSIFIER, "depth", {"stack.width": 3}),
        (CLASSIFIER, "plane", {"preset": "opening"}),
        (bl.Scene(NETWORK), "train", {"widths": [3]}),
    ],
)
def test_replaced_user_network_is_kept(scene, view, settings):
    replaced = set_fields(scene, {"view": view, **settings})
    assert is_user_network_hidden(replaced)
    assert replaced.network != scene.network
    assert (replaced.samples, replaced.classes) == ((), ())
    other = set_field(replaced, "view", "plane" if view == "depth" else "depth")
    assert get_workspace(other) == get_workspace(scene)
    assert set_field(other, "view", view).network == replaced.network
    assert get_workspace(perform_action(replaced, RestoreUserNetwork())) == get_workspace(scene)


def test_transfer_keeps_the_user_network():
    scene = set_field(CLASSIFIER, "view", "depth")
    transferred = perform_action(scene, TransferNetwork("plane"))
    assert get_workspace(transferred) == get_workspace(CLASSIFIER)
    stack_scene = set_field(scene, "stack.width", 3)
    transferred = perform_action(stack_scene, TransferNetwork("plane"))
    assert transferred.network == stack_scene.network
    assert perform_action(transferred, RestoreUserNetwork()).network == CLASSIFIER.network


def test_opening_scene_keeps_a_workspace_for_each_view():
    opening = set_field(create_default_scene(), "mode", "gelu")
    scene = set_field(opening, "view", "depth")
    assert scene.network == scene.depth.stack.build_network()
    assert not is_user_network_hidden(scene)
    assert set_field(scene, "view", "plane").network == opening.network
