from contour_node.config import commissioning


def test_the_software_digest_follows_the_code_wherever_it_is_installed(
    tmp_path, monkeypatch
):
    package = tmp_path / "bundled" / "contour_node"
    (package / "bundled").mkdir(parents=True)
    monkeypatch.setattr(commissioning, "__file__", package / "config" / "module.py")
    uncached_digest = commissioning._software_digest.__wrapped__

    (package / "pipeline.py").write_text("old")
    before = uncached_digest()
    (package / "bundled" / "table.csv").write_text("not a part of the software")
    assert uncached_digest() == before
    (package / "pipeline.py").write_text("new")
    assert uncached_digest() != before
