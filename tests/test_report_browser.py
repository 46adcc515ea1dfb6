"""The pages on a phone and on a desktop, with nine long model names."""

import json
import re
import shutil
from dataclasses import asdict
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright
from support import exhibits, simulated
from support.verdicts import HOSTILE, MODELS, reported, verdict_of

import regime
from regime.report.charts import colours
from regime.report.decision import decide
from regime.report.documents.paper import ControlledResults, PaperVerdict
from regime.report.documents.study import StudySummary
from regime.report.page import ReportContents, render, render_comparison, render_index
from regime.report.paper.figures import figures_of
from regime.report.paper.runs import runs_of
from regime.report.paper.tables import tables_of

WHITE = "rgb(255, 255, 255)"
# Every way in which text could be unreadable. Code may scroll within its own box.
FAULTS = """() => {
  document.querySelectorAll("details").forEach((part) => (part.open = true));
  const faults = [], lines = [], edge = document.documentElement.clientWidth;
  if (document.documentElement.scrollWidth > edge) faults.push("overflow: the page");
  const walker = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT);
  for (let node; (node = walker.nextNode()); ) {
    const text = node.data.trim(), parent = node.parentElement, range = new Range();
    if (!text || !parent.checkVisibility() || parent.closest("pre")) continue;
    if (getComputedStyle(parent.closest(".labels") ?? parent).display === "none") continue;
    range.selectNode(node);
    const scale = parent.getScreenCTM?.().a ?? 1;
    if (parseFloat(getComputedStyle(parent).fontSize) * scale < 11.5) faults.push(`tiny: ${text}`);
    for (const box of range.getClientRects()) {
      if (box.width && (box.left < 0 || box.right > edge)) faults.push(`clipped: ${text}`);
      lines.push({ node, text, box });
    }
  }
  const shared = (a, b, from, to) => Math.min(a[to], b[to]) - Math.max(a[from], b[from]);
  lines.forEach((a, at) => lines.slice(0, at).forEach((b) => {
    const across = shared(a.box, b.box, "left", "right"), down = shared(a.box, b.box, "top", "bottom");
    if (a.node !== b.node && across > 1 && down > 3) faults.push(`overprinted: ${a.text} | ${b.text}`);
  }));
  return faults;
}"""

# Text under WCAG's contrast of 4.5 against what is behind it, and charts' lines and markers under 1.8.
FAINT = """() => {
  document.querySelectorAll("details").forEach((part) => (part.open = true));
  const channels = (colour) => colour.match(/[\\d.]+/g).map(Number);
  const luminance = (colour) => {
    const [red, green, blue] = channels(colour).map((value) => ((value / 255 + 0.055) / 1.055) ** 2.4);
    return 0.2126 * red + 0.7152 * green + 0.0722 * blue;
  };
  const behind = (element) => {
    const colour = getComputedStyle(element).backgroundColor;
    return channels(colour)[3] === 0 ? behind(element.parentElement) : colour;
  };
  const contrast = (element, property) => {
    const pair = [getComputedStyle(element)[property], behind(element)].map(luminance);
    return (Math.max(...pair) + 0.05) / (Math.min(...pair) + 0.05);
  };
  const faint = [];
  for (const element of document.querySelectorAll("body :not(script)")) {
    const hasText = [...element.childNodes].some((node) => node.data?.trim());
    if (hasText && contrast(element, element.ownerSVGElement ? "fill" : "color") < 4.5) faint.push(element.outerHTML);
  }
  for (const mark of document.querySelectorAll("polyline, path")) {
    if (contrast(mark, mark.getAttribute("fill") === "none" ? "stroke" : "fill") < 1.8) faint.push(mark.outerHTML);
  }
  return faint;
}"""


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def opened(browser, tmp_path):
    """Opens a case's report, or any page, offline. It may ask for nothing and raise nothing."""
    contexts = []
    troubles = []

    def show(case=None, width=390, *, page=None, scripts=True, scheme="light"):
        path = tmp_path / "report.html"
        if page:
            path.write_text(page, encoding="utf-8")
        else:
            verdict_of(case).save(tmp_path)
        size = {"width": width, "height": 800}
        contexts.append(
            browser.new_context(
                viewport=size, offline=True, java_script_enabled=scripts, color_scheme=scheme
            )
        )
        tab = contexts[-1].new_page()
        tab.on("request", lambda asked: asked.is_navigation_request() or troubles.append(asked.url))
        tab.on("pageerror", lambda error: troubles.append(error))
        tab.goto(path.as_uri())
        return tab

    yield show
    for context in contexts:
        context.close()
    assert not troubles


def faults(tab):
    seen = []
    for width in (320, 390, 768, 1280):
        tab.set_viewport_size({"width": width, "height": 800})
        seen += [f"{width} px, {fault}" for fault in tab.evaluate(FAULTS)]
    return list(dict.fromkeys(seen))


def comparison_page():
    runs = runs_of(list(map(StudySummary.model_validate, exhibits.every_kind_of_study())))
    figures = figures_of(runs, ControlledResults.model_validate(exhibits.EXPERIMENTS))
    return render_comparison(runs, tables_of(runs), figures, [])


@pytest.mark.parametrize("case", ["weights", "max_drop", "mix", "baseline", "fixed", "hostile"])
def test_no_text_of_a_report_overflows_is_clipped_overprinted_or_tiny(opened, case):
    assert faults(opened(case)) == []


def test_nor_is_any_of_the_index_or_of_the_papers_protocol(opened):
    stored = Path(__file__).parent / "stored/format-1"
    paper = json.loads((stored / "verdicts/paper.json").read_bytes())
    verdict = verdict_of("weights").to_dict()
    summary = {"study": "support", "about": {"paper_name": "FOLIO", "paper_models": False}}
    summary |= {"default": verdict, "paper": paper, "decision": asdict(decide(reported("weights")))}
    index = render_index([StudySummary.model_validate(summary)], ["table-1.csv"])
    for page in (index, render(ReportContents("t", PaperVerdict.model_validate(paper)))):
        assert faults(opened(page=page)) == []


@pytest.mark.parametrize("width", [320, 720, 1030])
def test_nor_is_any_of_the_comparison_with_the_paper(opened, width):
    assert faults(opened(page=comparison_page(), width=width)) == []


@pytest.mark.parametrize(("scheme", "is_dark"), [("light", False), ("dark", True)])
def test_pages_and_charts_follow_the_systems_scheme_and_stay_readable(opened, scheme, is_dark):
    tabs = [opened(case, scheme=scheme) for case in ("weights", "max_drop", "baseline")]
    tabs.append(opened(page=comparison_page(), scheme=scheme))
    for tab in tabs:
        background = tab.evaluate("getComputedStyle(document.documentElement).backgroundColor")
        assert (background != WHITE) == is_dark
        assert tab.evaluate(FAINT) == []


def test_every_colour_of_a_chart_has_a_dark_one():
    page = comparison_page() + verdict_of("max_drop")._repr_html_()
    drawn = set(re.findall(r' (?:fill|stroke)="(#\w+)"', page))
    named = {
        value for name, value in vars(colours).items() if name.isupper() and isinstance(value, str)
    }
    assert drawn | named <= colours.IN_THE_DARK.keys()


def test_the_diagnostics_are_folded_until_they_are_linked_to_or_printed(opened):
    tab = opened("max_drop", scripts=False, scheme="dark")
    ranking = tab.locator("#diagnostics .ranking")
    assert not ranking.evaluate("(part) => part.checkVisibility()")

    tab.emulate_media(media="print")
    assert ranking.evaluate("(part) => part.checkVisibility()")
    expect(tab.locator("html")).to_have_css("background-color", WHITE)

    tab.emulate_media(media="screen")
    tab.click("nav >> text=Diagnostics")
    expect(ranking).to_be_visible()


def test_each_kind_of_fault_would_be_seen(opened):
    page = """<p style="font-size:7px">a</p><p style="margin-left:380px;white-space:pre">far out</p>
    <svg><text y="20">one</text><text y="22">two</text></svg>"""
    kinds = {fault.partition(":")[0] for fault in opened(page=page).evaluate(FAULTS)}
    assert kinds == {"overflow", "tiny", "clipped", "overprinted"}


@pytest.mark.parametrize("width", [390, 1280])
def test_the_first_screen_has_the_answer_and_the_chart_names_every_model(opened, width):
    tab = opened("max_drop", width)
    expect(tab.locator(".standing")).to_be_in_viewport(ratio=1)
    if width > 1000:
        expect(tab.locator(".answer .area")).to_be_in_viewport(ratio=1)
    chart = tab.locator(".answer .plot")
    labels = chart.locator(".labels:visible text").all_text_contents()
    key = dict(line.split(" ", 1) for line in chart.locator(".key:visible li").all_inner_texts())
    assert sorted(key.get(label, label) for label in labels) == sorted([*MODELS, "This controller"])


def test_sliders_show_other_weights_and_agree_with_their_text_after_back(opened):
    tab = opened("weights")
    accuracy = f"{reported('weights').controller.accuracy:.1%}"
    assert accuracy in tab.inner_text("#point") and tab.inner_text("#cost-weight") == "200"
    tab.locator("#cost").press("End")
    assert accuracy not in tab.inner_text("#point") and tab.inner_text("#cost-weight") != "200"

    tab.goto("about:blank")
    tab.go_back()
    shown = tab.inner_text("#explorer")
    tab.locator("#cost").dispatch_event("input")  # which words the panel for where it now stands
    assert tab.inner_text("#explorer") == shown


def test_without_scripts_the_panel_shows_the_weights_in_force(opened):
    tab = opened("weights", scripts=False)
    scripted = opened("weights")
    assert tab.inner_text("[aria-live]") == scripted.inner_text("[aria-live]")
    assert tab.locator("#cost").is_disabled() and "need scripts" in tab.inner_text("#explorer")


def test_the_map_tells_fixed_actions_apart(opened):
    tab = opened("fixed")
    key = dict(line.split(" ", 1) for line in tab.locator(".map + .key li").all_inner_texts())
    assert len({key[mark] for mark in tab.locator(".map td").all_inner_texts()}) > 1


def test_a_hostile_name_stays_text(opened):
    tab = opened("hostile")
    for _ in range(4):  # the script redraws the traffic at each step, and some step has the name
        tab.locator("#cost").press("ArrowRight")
        if HOSTILE in tab.inner_text("#traffic"):
            break
    assert HOSTILE in tab.inner_text("h1") and HOSTILE in tab.inner_text("#traffic")
    assert tab.locator("img").count() == 0 and tab.locator("script").count() == 1


def test_the_slider_matters_in_a_table_of_dollars_at_the_default_weights(opened, tmp_path):
    table = simulated.cascade(300, 0)
    table[table.filter(like=".cost").columns] *= 1e-4
    regime.select(table).save(tmp_path / "dollars")
    tab = opened(page=(tmp_path / "dollars/report.html").read_text())
    seen = set()
    for _ in range(12):
        seen.add(tab.inner_text("#traffic"))
        tab.locator("#cost").press("ArrowRight")
    assert len(seen) >= 4


@pytest.mark.parametrize("case", ["weights", "max_drop", "baseline"])
def test_one_alternative_is_marked_as_chosen_and_the_report_is_dated(opened, case):
    tab = opened(case)
    assert tab.locator("#alternatives ~ details:not(.fold) tr.chosen").count() == 1
    assert tab.locator("header time").is_visible()


def test_a_report_that_is_opened_alone_links_to_no_index(opened):
    page = render(ReportContents("t", reported("weights"), in_project=True))
    assert opened(page=page).locator("a[href*=index]").count() == 0


def test_a_notebook_shows_the_summary_and_the_chart_and_keeps_its_own_looks(opened):
    verdict = verdict_of("hostile")
    tab = opened(page=f"<meta charset=utf-8><p id=own class=warning>a</p>{verdict._repr_html_()}")
    assert tab.inner_text("h3") == decide(reported("hostile")).headline
    assert tab.locator(".area > svg").bounding_box()["width"] > 200 and faults(tab) == []
    expect(tab.locator("#own")).to_have_css("border-left-width", "0px")
