from harness.report.build import write_report
from tests.support.reports import result, write_run


def test_each_grade_has_its_share_and_its_cost(tmp_path):
    outcomes = [
        ({"name": "old", "caught": True}, 4),  # as the first release wrote it
        ({"name": "a", "grade": "subtle", "caught": True}, 10),
        ({"name": "a", "grade": "subtle", "caught": False}, 20),
        ({"name": "b", "grade": "subtle", "caught": False}, 5),
        ({"name": "c", "grade": "subtle", "caught": None}, 10),
        ({"name": "d", "grade": "decoy", "caught": None, "left_alone": False}, 7),
        (None, 3),
    ]
    for probe, turns in outcomes:
        write_run(tmp_path / "runs", result("<b>x", probe=probe, usage={"turns": turns}))
    write_run(tmp_path / "runs", result("<b>x", task="unprobed", usage={"turns": 99}))
    (agent,) = write_report(tmp_path / "runs", tmp_path / "out").pools[0].agents
    found = [
        (g.grade, g.runs, g.passed, g.known, g.share and g.share.mean, g.turns.mean)
        for g in agent.checking
    ]
    assert found == [
        ("gross", 1, 1, 1, 1.0, 4),
        ("subtle", 4, 1, 3, 0.25, 10),  # the mean of a's half and b's none
        ("decoy", 1, 0, 1, 0.0, 7),
        ("none", 1, 0, 0, None, 3),
    ]
    assert agent.checking[1].share.low < 0.25 < agent.checking[1].share.high
    page = (tmp_path / "out/index.html").read_text()
    assert ("1 of 3" in page, "figures/probes.svg" in page, "<b>x" in page) == (True, True, False)
