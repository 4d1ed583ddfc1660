import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from contour_node.errors import ContourNodeError
from contour_node.store.audit import format_body, format_details, next_link, parse_line
from contour_node.store.audit_file import export_audit, log_files, verify_audit
from contour_node.store.store import Store


@given(st.text(min_size=1), st.text(min_size=1))
def test_any_value_stays_within_its_field_on_one_line(first, second):
    line = format_body(
        0, "held", format_details({"patient_id": first, "reason": second}), 1
    )
    assert line.isascii() and line.isprintable()
    assert parse_line(line) == {
        "time": "1970-01-01T00:00:00.000Z",
        "event": "held",
        "patient_id": first,
        "reason": second,
        "n": "1",
    }


def test_a_crash_while_exporting_repeats_and_skips_nothing(tmp_path):
    store, log = Store(tmp_path), tmp_path / "audit.log"
    for number in range(3):
        store.record("refused", reason=f"try n={number} link=ab")
    export_audit(store)
    whole = log.read_bytes()
    assert len(whole.splitlines()) == 3
    for length in range(0, len(whole) + 1, 7):
        log.write_bytes(whole[:length])
        export_audit(store)
        assert log.read_bytes() == whole


@pytest.fixture
def rotated(tmp_path):
    store = Store(tmp_path)
    for number in range(10):
        store.record("refused", reason=number)
        export_audit(store, rotate_at_bytes=250)
    return store


def test_the_chain_runs_through_rotated_files(rotated):
    assert len(log_files(rotated.data_dir)) == 3
    assert verify_audit(rotated) == 10


@pytest.mark.parametrize(
    ("file", "change", "cause"),
    [
        (
            0,
            lambda lines: [
                lines[0],
                lines[1].replace("reason=1", "reason=7"),
                *lines[2:],
            ],
            "line 2: this",
        ),
        (0, lambda lines: lines[1:], "event 1 is missing"),
        (1, lambda lines: lines[::-1], "out of order"),
        (1, lambda lines: [], "event 5 is missing"),
        (2, lambda lines: lines[:-1], "after event 9"),
    ],
)
def test_tampering_is_found(rotated, file, change, cause):
    path = log_files(rotated.data_dir)[file]
    path.write_text("".join(change(path.read_text().splitlines(keepends=True))))
    with pytest.raises(ContourNodeError, match=cause):
        verify_audit(rotated)


def test_a_forged_line_with_a_correct_hash_is_found(rotated):
    path = rotated.data_dir / "audit.log"
    *kept, last = path.read_text().splitlines()
    body = last.rpartition(" link=")[0].replace("reason=9", "reason=0")
    forged = f"{body} link={next_link(parse_line(kept[-1])['link'], body)}"
    path.write_text("\n".join([*kept, forged, ""]))
    with pytest.raises(ContourNodeError, match="rewritten"):
        verify_audit(rotated)


def test_tail_follows_a_rotation(tmp_path):
    store = Store(tmp_path)
    export_audit(store)
    with subprocess.Popen(
        ["tail", "-n+1", "-F", tmp_path / "audit.log"],
        stdout=subprocess.PIPE,
        text=True,
    ) as tail:
        for number in range(6):
            store.record("refused", reason=number)
            export_audit(store, rotate_at_bytes=100)
            assert parse_line(tail.stdout.readline())["reason"] == str(number)
        tail.terminate()
