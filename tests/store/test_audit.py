from hypothesis import given
from hypothesis import strategies as st

from contour_node.store.audit import format_body, format_details, parse_line
from contour_node.store.audit_file import export_audit
from contour_node.store.store import Store


@given(st.text(min_size=1), st.text(min_size=1))
def test_any_value_stays_within_its_field_on_one_line(first, second):
    line = format_body(0, "held", format_details({"patient_id": first, "reason": second}), 1)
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
