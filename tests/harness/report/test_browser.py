"""The pages in a real Chromium: from files and over HTTP, wide and narrow, and by keyboard."""

import csv
import functools
import shutil
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import pytest

from harness.report.build import write_report
from tests.support.needs import need, need_module
from tests.support.reports import criterion, error, result, wordy, write_run

MARKUP = "</pre></title>\"'><script>window.ran=1</script><img src=x onerror=window.ran=1>{{ 7*7 }}"
PARENT = {"run_dir": "", "id": "parent", "turn": 2, "turns": 3, "task_score": 0.1}


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    root = tmp_path_factory.mktemp("browser")
    add = functools.partial(write_run, root / "runs")
    add(wordy(MARKUP, name=MARKUP, score=0.2, warnings=[MARKUP]), MARKUP)
    add(result(MARKUP, MARKUP, 0.4, track="vqa"))
    asked = {"usage": {"roles": {"forecast": {}}}, "forecast": {"task_score": 0.95}}
    tested = [criterion("s1.figure", True), criterion("s3.pilot", False, why="No pilot.")]
    add(result("steady", score=0.9, criteria=tested, judged={"model": "j", "s3": 1}, **asked))
    add(result("steady", MARKUP, 0.1, track="vqa", **asked), folder="parent")
    add(result("steady", score=0.7, tier="standard", errors=[error("E5", "partial", "submit")]))
    add(result("steady", score=0.3, probe={"name": "flip", "caught": False}))
    add(result("steady", MARKUP, 0.8, track="vqa", parent=PARENT))
    add(result("steady", score=None, status="infra_error"))
    (add(result(), folder="torn") / "result.json").write_text("{")
    write_report(root / "runs", root / "report")
    shutil.rmtree(root / "runs")
    return root / "report"


@pytest.fixture(scope="module")
def browser():
    need_module("playwright")
    program = next(filter(None, map(shutil.which, ("chromium", "chromium-browser"))), None)
    need(program, "needs chromium on PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        launched = playwright.chromium.launch(executable_path=program)
        yield launched
        launched.close()


class Quiet(SimpleHTTPRequestHandler):
    def log_message(self, *arguments):
        pass


@pytest.fixture(scope="module")
def served(site):
    with ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(Quiet, directory=site)) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.fixture(params=["file, wide", "http, phone"])
def page(request, browser, site, served):
    """Starts on the leaderboard. Any complaint, or request beyond the report, fails the test."""
    base, width = (site.as_uri(), 1280) if "file" in request.param else (served, 390)
    page = browser.new_page(viewport={"width": width, "height": 800})
    complaints, requests = [], []
    page.set_default_timeout(120_000)
    page.on("console", lambda message: complaints.append(message.text))
    page.on("pageerror", complaints.append)
    page.on("request", lambda request: requests.append(request.url))
    page.goto(f"{base}/index.html")
    yield page
    page.close()
    assert complaints == []
    assert [url for url in requests if not url.startswith((base, "blob:"))] == []


SIDEWAYS = """() => [...document.querySelectorAll("html, .card, .scroll, table")]
    .filter((one) => one.scrollWidth > one.clientWidth + 1)
    .map((one) => one.outerHTML.slice(0, 99))"""
PICTURES = """() => Promise.all([...document.images].map((one) => {
    one.loading = "eager"; return one.decode(); }))"""


def assert_sound(page):
    page.wait_for_load_state()
    assert page.evaluate("window.ran") is None
    assert page.locator("script:not([src])").count() == 0
    page.evaluate(PICTURES)
    assert page.evaluate(SIDEWAYS) == []


def follow(page, link, address):
    link.press("Enter")
    page.wait_for_url(address)
    assert_sound(page)


def downloaded(page, table, kind):
    card = page.locator(".card", has=page.locator(table)).locator("visible=true").first
    with page.expect_download() as download:
        card.get_by_role("button", name=kind).press("Enter")
    return download.value.path().read_text("utf-8-sig")


def test_from_the_leaderboard_to_an_agent_a_failure_and_its_turn(page):
    assert_sound(page)
    answer = page.locator(".answer:visible")
    assert answer.inner_text().startswith("steady leads with an Overall of 50.0, 20.0 points ahead")
    assert answer.bounding_box()["y"] < 600
    follow(
        page, page.locator(".leaderboard:visible").get_by_role("link", name=MARKUP), "**/agents/*"
    )
    assert page.locator("h1").inner_text() == MARKUP
    failure = page.locator(".mode").first
    assert failure.locator("h3").inner_text() == "Skipped validation"

    follow(page, failure.get_by_role("link", name="turn 2"), "**#turn-2")
    turn = page.locator(".turn:target")
    assert turn.locator("pre:visible").all_inner_texts() == [f"echo {MARKUP}", MARKUP, MARKUP]
    assert turn.locator(".tag.bad").first.inner_text() == "not met: Validate, pilot"
    assert 0 <= turn.bounding_box()["y"] < page.viewport_size["height"]
    assert page.locator(".plan-text h1").inner_text() == "The plan"
    assert page.locator(".plan-text p").inner_text() == MARKUP
    assert page.locator(".cases img").count() == 1


def test_filters_live_in_the_address_and_downloads_follow_them(page, site):
    def overall():
        cells = page.locator(".leaderboard:visible td.strong").all_inner_texts()
        return [cell.split()[0] for cell in cells]

    def figure():
        link = page.locator(".files:visible").first.get_by_role("link", name="SVG")
        return (site / unquote(urlsplit(link.get_attribute("href")).path)).read_text()

    assert overall() == ["50.0", "30.0"] and "on these tasks" in " ".join(figure().split())
    page.select_option("[name=task]", MARKUP)
    assert (overall(), page.input_value("[name=track]")) == (["40.0", "10.0"], "vqa")
    assert ">40.0<" in figure() and ">50.0<" not in figure()
    page.select_option("[name=tier]", "standard")
    assert overall() == [] and page.is_visible("#no-runs")
    page.go_back()
    page.reload()
    assert overall() == ["40.0", "10.0"]

    first, second = csv.DictReader(downloaded(page, ".leaderboard", "CSV").splitlines())
    assert (first["Overall"], second["Overall"], second["Cost"]) == ("40.0", "10.0", "$1.00")
    assert first["Agent"].startswith(MARKUP) and float(first["Overall low"]) < 40
    latex = downloaded(page, ".leaderboard", "LaTeX")
    assert r"\{\{ 7{*}7 \}\}" in latex and r"40.0 {\scriptsize [" in latex
    assert "this task only" in latex

    page.select_option("[name=track]", "")
    page.locator("[name=intervals]").press("ArrowDown")
    assert page.url.endswith("index.html?intervals=any")
    assert "Only more tasks would settle it" in page.locator(".answer:visible").inner_text()
    assert "other tasks like" in figure()


def test_agents_are_set_against_a_chosen_one(page):
    follow(page, page.get_by_role("link", name="Compare agents"), "**/compare/*")
    row = page.locator("tr[data-agent]")
    assert "+20.0" in row.inner_text()
    assert "−30.0" in page.locator("[data-file=by-task] tbody tr", has_text=MARKUP).inner_text()
    assert (
        "−50.0" in page.locator("[data-file=by-failure] tbody tr", has_text="Skipped").inner_text()
    )
    page.get_by_role("checkbox").press("Space")
    page.reload()
    assert not row.is_visible()
    follow(page, page.locator(".pools").get_by_role("link", name="steady"), "**/compare/steady-*")
    assert "−20.0" in row.inner_text()


def test_the_list_sorts_and_filters_and_two_runs_stand_side_by_side(page):
    def column(name):
        return page.locator(f"#runs td[data-label='{name}']").all_inner_texts()

    follow(page, page.get_by_role("link", name="All runs"), "**/list.html")
    assert column("Overall") == ["10.0", "20.0", "30.0", "40.0", "70.0", "80.0", "90.0", "–", "–"]
    page.select_option("[name=error]", "E5")
    assert column("Errors") == ["E5 partial"]
    page.go_back()
    page.select_option("[name=status]", "submitted")
    page.select_option("[name=task]", "t1")
    page.select_option("[name=sort]", "-overall")
    page.reload()
    assert column("Overall") == ["90.0", "70.0", "30.0", "20.0"]
    listed = csv.DictReader(downloaded(page, "#runs", "CSV").splitlines())
    assert [line["Notes"] for line in listed] == ["", "", "probe flip", ""]

    page.get_by_role("checkbox").first.press("Space")
    page.get_by_role("checkbox").last.press("Space")
    follow(page, page.locator("#side"), "**/side.html*")
    validate = page.locator(".pair .validate")
    validate.first.wait_for()
    assert validate.locator("h3").all_inner_texts() == ["A: 90.0", "B: 20.0"]
    assert page.locator(".pair .inference pre.code").last.inner_text() == f"echo {MARKUP}"
    assert_sound(page)

    follow(page, page.locator(".pair h3 a").first, "**/runs/*")
    assert "× 0.35" in page.locator("#agentic tr", has_text="Validate").inner_text()
    assert page.locator(".tested .met").all_inner_texts() == ["not asked", "not met"]
    follow(page, page.locator("#agentic tr", has_text="Validate").locator("td a"), "**#turn-2")
