import pytest

from harness.base.errors import UserError
from harness.base.settings import RunSettings
from harness.machine.network import Outages, Reach, decide_reach
from harness.records.events import HostUse
from tracks.core.task import TaskSpec

HUB = {"hosts": ["hub.example", "weights.example"], "reference_hosts": ["hub.example"]}


def reach(needs, restricted=False, **chosen):
    spec = TaskSpec(id="t", track="vqa", sandbox=needs, restricted=restricted)
    return decide_reach(spec, RunSettings(task="t", **chosen))


@pytest.mark.parametrize(
    ("needs", "chosen", "expected"),
    [
        ({}, {}, Reach("none", (), False)),
        ({"requirements": ["six==1.16.0"]}, {}, Reach("allowlist", (), False)),
        (HUB, {}, Reach("allowlist", ("weights.example",), False)),
        (HUB, {"network": "none"}, Reach("none", (), False)),
        (HUB, {"network": "open"}, Reach("open", (), True)),
        (
            HUB,
            {"allow_hosts": ["*.EXAMPLE"]},
            Reach("allowlist", ("weights.example", "*.example"), True),
        ),
        (
            HUB,
            {"allow_hosts": ["hub.example:443"]},
            Reach("allowlist", ("weights.example", "hub.example:443"), True),
        ),
    ],
)
def test_what_a_sandbox_may_reach(needs, chosen, expected):
    assert reach(needs, **chosen) == expected


def test_a_restricted_task_has_no_network():
    assert reach(HUB, restricted=True).mode == "none"
    with pytest.raises(UserError, match="restricted"):
        reach({}, restricted=True, network="open")


def test_an_allowed_host_must_be_a_host():
    with pytest.raises(UserError, match="without a scheme"):
        reach({}, allow_hosts=["https://hub.example/models"])


def test_only_a_host_known_to_exist_can_be_down():
    outages = Outages(["index.example", "*.hub.example"])

    def trouble(host, outcome="unreachable"):
        return outages.trouble([HostUse(host=host, port=443, outcome=outcome)])

    assert trouble("made-up.hub.example") is None
    assert "index.example is unreachable" in trouble("index.example")
    assert trouble("files.hub.example", "allowed") is None
    assert "files.hub.example is unreachable" in trouble("files.hub.example")
    assert trouble("elsewhere.example", "refused") is None
    assert "private address" in trouble("index.example", "refused")
