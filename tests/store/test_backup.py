from contour_node.files import replace_file
from contour_node.store.backup import back_up
from contour_node.store.store import Store


def test_only_the_spools_own_bin_is_left_out(tmp_path):
    store, copy = Store(tmp_path / "bin"), tmp_path / "copy"
    kept = ["commissioning/body.json", "models/liver/bin/weights"]
    discarded = "spool/bin/0123/image.dcm"
    for name in [*kept, discarded]:
        replace_file(store.data_dir / name, [b"content"])
    back_up(store, copy)
    assert all((copy / name).exists() for name in kept)
    assert not (copy / discarded).exists()
