import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from support.bridge import noise

import neat_bridge as nb
from neat_bridge.conversion.report import format_bytes

SAMPLE = Path(__file__).parents[1] / "samples" / "trace_v1.json"


@pytest.fixture
def log():
    with nb.trace() as log:
        frame = nb.Tensor.from_cv_mat(noise(40, 50, 3))
        with nb.stage("<b>model</b>\n"):
            frame.to("float32")
        with nb.policy("strict"), pytest.raises(nb.ConversionError):
            frame.clone()
    return log


def test_the_report_is_aligned_names_lines_and_has_totals(log):
    heading, *rows, total = log.report().splitlines()
    assert len(rows) == 3
    for row, kind in zip(rows, ["View", "Convert", "Pack (refused)"], strict=True):
        assert row.startswith("test_collector.py:")
        assert row.index(kind) == heading.index("kind")
        assert row[heading.index("  to") + 2 :].startswith(("uint8[", "float32["))
    assert total.startswith("total: 2 conversions, 1 copy, 24.0 kB")
    assert total.endswith("1 refused")


def test_the_html_view_keeps_stage_names_as_text(log):
    page = log._repr_html_()
    assert "&lt;b&gt;model" in page
    assert "<b>" not in page
    assert "width:100.0%" in page


def test_json_round_trips(log):
    again = nb.ConversionTraceCollector.from_json(log.to_json())
    assert (again.traces, again.refused, again.totals) == (log.traces, log.refused, log.totals)


@pytest.mark.parametrize("prefix", [b"", b"\xef\xbb\xbf"])
def test_the_kept_sample_of_version_1_opens_whole(prefix):
    log = nb.ConversionTraceCollector.from_json(prefix + SAMPLE.read_bytes())
    assert log.traces[1] == nb.ConversionTrace(
        "model/to", "convert", "uint8[4,6,3] HWC BGR, cpu", "float32[4,6,3] HWC BGR, cpu",
        288, 31, "allow_with_trace", "detect.py:12", 1040, 7,
    )  # fmt: skip
    assert (len(log.traces), len(log.refused), log.bytes_copied) == (2, 1, 288)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"format": "neat_bridge.trace", "version": 2}', "Upgrade"),
        ('{"format": "other"}', "no trace"),
        ("[1]", "no trace"),
        ("{", "no trace"),
    ],
)
def test_foreign_or_newer_json_is_refused(text, message):
    with pytest.raises(nb.BridgeError, match=message):
        nb.ConversionTraceCollector.from_json(text)


def test_the_chrome_trace_has_a_slice_per_conversion(log, tmp_path):
    log.to_chrome_trace(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert [(e["ph"], e["cat"]) for e in events] == [("X", "View"), ("X", "Convert"), ("i", "Pack")]
    assert events[0]["ts"] <= events[1]["ts"]
    assert events[1]["dur"] == log.traces[1].elapsed_us


def test_a_bounded_collector_serves_eight_threads_with_exact_totals():
    log, frame = nb.ConversionTraceCollector(max_entries=10), nb.Tensor.from_numpy(noise(7))

    def work(_):
        with nb.trace(log):
            for _ in range(200):
                frame.clone()

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(8)))
    assert (len(log.traces), log.totals.conversions, log.bytes_copied) == (10, 1600, 11200)
    assert "1,590 earlier rows not kept" in log.report()


def test_clear_forgets_entries_refusals_and_totals(log):
    log.clear()
    assert (log.traces, log.refused, log.bytes_copied) == ([], [], 0)
    log.add(nb.ConversionTrace("mine", "pack", bytes_copied=5))
    assert log.bytes_copied == 5


@pytest.mark.parametrize(
    ("size", "text"), [(999, "999 B"), (1000, "1.0 kB"), (999_999, "1.0 MB"), (10**13, "10.0 TB")]
)
def test_sizes_are_decimal(size, text):
    assert format_bytes(size) == text


def test_a_notebook_cell_is_not_named_by_its_temporary_file():
    log = nb.ConversionTraceCollector()
    log.add(nb.ConversionTrace(location="/tmp/ipykernel_7/2710605255.py:2"))
    assert log.report().splitlines()[1].startswith("cell:2 ")


def test_a_timeline_blames_no_path_when_descriptors_have_run_out(tmp_path):
    resource = pytest.importorskip("resource")
    earlier, log = resource.getrlimit(resource.RLIMIT_NOFILE), nb.ConversionTraceCollector()
    with pytest.raises(nb.SourceError, match="file descriptors"):  # noqa: PT012
        resource.setrlimit(resource.RLIMIT_NOFILE, (0, earlier[1]))
        try:
            log.to_chrome_trace(tmp_path / "timeline.json")
        finally:
            resource.setrlimit(resource.RLIMIT_NOFILE, earlier)
