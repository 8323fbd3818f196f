"""Common usage errors each get a message that names the cause."""

import pytest


@pytest.mark.parametrize(("label", "is_flagged"), [("id", True), ("y", False)])
def test_a_label_that_is_an_id_is_reported(cli, write_file, label, is_flagged):
    rows = "".join(f"c{row},{row / 7},{'ab'[row % 2]}\n" for row in range(30))
    stdout = cli("replay", write_file("few.csv", f"id,x,y\n{rows}"), "--label", label).stdout
    assert ("looks like an id" in stdout) == is_flagged


@pytest.mark.parametrize(
    ("target", "cause"),
    [("absent/golf.nb", "its directory is missing"), ("golf.toml", "would be overwritten")],
)
def test_export_checks_its_path_before_it_needs_kafka(cli, write_file, tmp_path, target, cause):
    config = write_file("golf.toml", {"events": {"label": "Play"}})
    assert cause in cli("export", "-c", config, tmp_path / target, status=2).stderr


def test_a_model_that_cannot_be_read_is_named(cli, tmp_path):
    assert "does not exist" in cli("inspect", tmp_path / "absent.nb", status=2).stderr
    result = cli("run", "-c", "golf.toml", "--from-model", tmp_path / "absent.nb", status=2)
    assert "does not exist" in result.stderr
    assert cli("inspect", tmp_path, status=1).stderr == f"error: {tmp_path}: Is a directory\n"
