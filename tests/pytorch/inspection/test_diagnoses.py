"""`bl.inspect` names the fault, the layer and the cure of real models, and passes healthy ones."""

import pytest
import torch
from torch import nn

import bendlab as bl

GENERATOR = torch.Generator().manual_seed(0)
INPUTS = torch.randn(256, 4, generator=GENERATOR)
LABELS = torch.randint(3, (256,), generator=GENERATOR)
DATA = (INPUTS, LABELS)
LOSS = nn.CrossEntropyLoss()


@pytest.fixture(autouse=True)
def seed_weights():
    torch.manual_seed(0)


class Lambda(nn.Module):
    def __init__(self, function, *submodules):
        super().__init__()
        self.function = function
        self.submodules = nn.ModuleList(submodules)

    def forward(self, x):
        return self.function(x)


def build_mlp(activation, depth=1, width=32, output_count=3):
    layers = [nn.Linear(4, width), activation]
    for _ in range(depth - 1):
        layers += [nn.Linear(width, width), activation]
    return nn.Sequential(*layers, nn.Linear(width, output_count))


def build_large_weights():
    model = build_mlp(nn.LeakyReLU(), depth=15, width=64)
    for parameter in model.parameters():
        nn.init.normal_(parameter)
    return model


def inspect_model(model, data=DATA, loss=LOSS):
    return bl.inspect(model, data, loss=loss)


def get_findings(report, *levels):
    return {item.kind: item for item in report.findings if not levels or item.level in levels}


def get_faults(model, data=DATA, loss=LOSS):
    return get_findings(inspect_model(model, data, loss), "fault")


def test_deep_sigmoid_is_told_to_change_its_activation():
    report = inspect_model(build_mlp(nn.Sigmoid(), depth=12))
    finding = report.findings[0]
    assert (finding.kind, finding.level) == ("vanishing_gradient", "fault")
    assert "Replace the hidden sigmoids" in finding.advice
    assert not any(item.code or "prun" in item.advice for item in report.findings)


def test_deep_tanh_vanishes_although_each_site_passes_the_gradient():
    report = inspect_model(build_mlp(nn.Tanh(), depth=20, width=64))
    finding = get_findings(report, "fault")["vanishing_gradient"]
    assert min(site.gradient for site in report.sites) > 0.7
    assert finding.location == report.sites[0].name
    assert "norm layers and residual connections" in finding.advice


def test_large_weights_are_blamed_on_the_initialization():
    faults = get_faults(build_large_weights())
    for kind in ("exploding_gradient", "exploding_activations"):
        assert "initialization" in faults[kind].advice
        assert "learning rate" not in faults[kind].advice


def build_constant_weights():
    model = build_mlp(nn.ReLU(), depth=2)
    for parameter in model[:3].parameters():
        nn.init.constant_(parameter, 0.1)
    return model


def build_negative_biases():
    model = build_mlp(nn.ReLU(), depth=2)
    nn.init.constant_(model[2].bias, -10)
    return model


@pytest.mark.parametrize(
    ("build_model", "expected_code"),
    [
        (lambda: build_mlp(nn.Tanh(), depth=20), "bl.initialize_weights(model, batches)"),
        (lambda: build_mlp(nn.ReLU(), depth=16), "bl.initialize_weights(model, batches)"),
        (build_large_weights, "bl.initialize_weights(model, batches)"),
        (build_constant_weights, "bl.initialize_weights(model, batches)"),
        (build_negative_biases, "bl.reinitialize_units(model, batches, optimizer=optimizer)"),
    ],
)
def test_line_of_code_cures_the_fault(build_model, expected_code):
    model = build_model()
    first = inspect_model(model).findings[0]
    assert (first.level, first.code) == ("fault", expected_code)
    if "reinitialize" in expected_code:
        bl.reinitialize_units(model, DATA, optimizer=torch.optim.Adam(model.parameters()))
    else:
        bl.initialize_weights(model, DATA)
    assert get_faults(model) == {}


def test_detach_cuts_off_everything_before_it():
    model = nn.Sequential(nn.Linear(4, 4), nn.Tanh(), Lambda(torch.detach), *build_mlp(nn.Tanh()))
    finding = get_faults(model)["no_gradient"]
    assert (finding.location, finding.parameters) == ("2", ["0.weight", "0.bias"])
    assert "Remove the detach" in finding.advice


def test_inline_sign_is_named():
    layers = [nn.Linear(4, 8), nn.Linear(8, 8), nn.Linear(8, 3)]
    model = Lambda(lambda x: layers[2](layers[1](layers[0](x).tanh()).sign()), *layers)
    finding = get_faults(model)["no_gradient"]
    assert "stops at sign" in finding.text
    assert len(finding.parameters) == 4


def test_unstable_mish_fails_in_the_backward_pass():
    model = build_mlp(Lambda(lambda z: z * (1 + z.exp()).log().tanh()), width=16)
    model[0].weight.data *= 100
    finding = get_faults(model)["non_finite"]
    assert "backward pass" in finding.text
    assert "softplus" in finding.advice


def test_half_overflow_after_the_last_activation_is_located():
    model = nn.Sequential(*build_mlp(nn.ReLU(), 1, 16, 4), nn.LayerNorm(4), nn.Linear(4, 3))
    model[0].weight.data *= 100
    model[2].weight.data *= 5000
    finding = get_faults(model.half())["non_finite"]
    assert (finding.title, finding.location) == ("The loss is NaN or infinite", "2")
    assert "bfloat16" in finding.advice


def test_saturated_softmax_before_cross_entropy_has_no_gradient():
    model = nn.Sequential(*build_mlp(nn.Tanh()), nn.Softmax(dim=1))
    assert inspect_model(model).findings[0].level == "warning"
    model[2].bias.data[0] = 200
    finding = get_faults(model)["no_gradient"]
    assert finding.advice == "Remove the softmax before CrossEntropyLoss."


def test_untrained_batch_norm_has_no_silent_unit():
    layers = [nn.Linear(4, 1), nn.Sigmoid(), nn.Linear(1, 16, bias=False), nn.BatchNorm1d(16)]
    report = inspect_model(nn.Sequential(*layers, nn.ReLU(), nn.Linear(16, 3)))
    assert not any(site.silent for site in report.sites)
    assert list(get_findings(report)) == ["batch_statistics", "no_fault"]


def test_unselected_top_k_latents_are_silent():
    encoder = nn.Linear(4, 128)
    decoder = nn.Linear(128, 3)

    def encode(x):
        values, indices = encoder(x).relu().topk(4)
        return torch.zeros(len(x), 128).scatter(1, indices, values)

    report = inspect_model(Lambda(lambda x: decoder(encode(x)), encoder, decoder))
    (site,) = report.sites
    assert site.silent == (encode(INPUTS) == 0).all(dim=0).nonzero().flatten().tolist()
    assert get_findings(report)["silent_units"].title == f"{len(site.silent)} units are silent"
    assert get_findings(report, "fault") == {}


def test_relu_on_logits_hides_a_class():
    model = nn.Sequential(*build_mlp(nn.Tanh(), 1, 16, 20), nn.ReLU())
    model[2].bias.data[:] = 0.3
    model[2].bias.data[2] = -1.5
    finding = get_faults(model)["loss_mismatch"]
    assert finding.title == "Class 2 is never predicted"
    assert finding.advice.startswith("Remove the last ReLU")


def test_data_dependent_scale_is_silent_but_not_dead():
    linear = nn.Linear(4, 3)
    nn.init.constant_(linear.weight, 0.1)
    nn.init.constant_(linear.bias, -3)
    model = Lambda(lambda x: linear(x.sigmoid() * x.abs().max().item()).relu(), linear)
    findings = get_findings(inspect_model(model))
    assert "silent_units" in findings
    assert "dead_units" not in findings


@pytest.mark.filterwarnings("ignore:Using a target size")
@pytest.mark.parametrize(
    ("last_layers", "targets", "loss", "advice"),
    [
        ([], INPUTS[:, 0], nn.MSELoss(), "same shape"),
        ([nn.ReLU()], INPUTS[:, :1], nn.MSELoss(), "Remove the last relu"),
        ([nn.Tanh()], 10 * INPUTS[:, :1], nn.MSELoss(), "Remove the last tanh"),
        ([nn.Linear(1, 3)], LABELS, nn.NLLLoss(), "CrossEntropyLoss"),
    ],
)
def test_output_that_does_not_suit_the_loss_is_a_fault(last_layers, targets, loss, advice):
    model = nn.Sequential(*build_mlp(nn.Tanh(), output_count=1), *last_layers)
    assert advice in get_faults(model, (INPUTS, targets), loss)["loss_mismatch"].advice


def test_constant_output_is_found_without_a_loss():
    model = nn.Sequential(*build_mlp(nn.Tanh(), output_count=1), nn.Softmax(dim=1))
    assert "constant_output" in get_findings(bl.inspect(model, INPUTS), "fault")


def test_repeated_sample_is_blamed_on_the_data():
    report = inspect_model(build_mlp(nn.ReLU()), (INPUTS[:1].repeat(256, 1), LABELS))
    assert get_findings(report, "fault", "warning") == {}
    assert "narrow_data" in get_findings(report)


def build_frozen_backbone():
    model = build_mlp(nn.ReLU(), depth=3)
    model[:-1].requires_grad_(False)
    return model


def build_zero_head():
    model = build_mlp(nn.ReLU(), depth=2)
    nn.init.zeros_(model[-1].weight)
    return model


def build_low_rank_adapter():
    base = nn.Linear(4, 3).requires_grad_(False)
    adapter = nn.Sequential(nn.Linear(4, 2, bias=False), nn.Linear(2, 3, bias=False))
    nn.init.zeros_(adapter[1].weight)
    return Lambda(lambda x: base(x) + adapter(x), base, adapter)


def build_scaled_branch(scale):
    stem = nn.Linear(4, 4)
    branch = build_mlp(nn.GELU(), output_count=4)
    head = build_mlp(nn.GELU())

    def run_model(x):
        hidden = stem(x)
        return head(hidden + model.scale * branch(hidden))

    model = Lambda(run_model, stem, branch, head)
    model.scale = nn.Parameter(torch.full((4,), scale))
    return model


def build_recurrence():
    cell = nn.Linear(20, 16)
    head = nn.Linear(16, 3)

    def run_model(x):
        state = x.new_zeros(len(x), 16)
        for _ in range(30):
            state = cell(torch.cat([x, state], dim=1)).tanh()
        return head(state)

    return Lambda(run_model, cell, head)


def build_unused_layer():
    model = build_mlp(nn.ReLU())
    return Lambda(model, model, nn.Linear(2, 2))


@pytest.mark.parametrize(
    "build_model",
    [
        lambda: build_mlp(nn.ReLU(), depth=4),
        lambda: build_mlp(nn.ReLU()).requires_grad_(False),
        lambda: nn.Sequential(*build_mlp(nn.ReLU()), nn.LogSoftmax(dim=1)),
        lambda: build_scaled_branch(1e-6),
        lambda: build_scaled_branch(0.0),
        build_frozen_backbone,
        build_zero_head,
        build_low_rank_adapter,
        build_recurrence,
        build_unused_layer,
    ],
)
def test_model_that_trains_raises_no_alarm(build_model):
    report = inspect_model(build_model())
    assert get_findings(report, "fault", "warning") == {}
    assert report.verdict.text == "No fault found."
