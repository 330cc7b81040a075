"""The examples, run as a user runs them. `make test-examples` installs what they need."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[1] / "examples"


def output_of(name, *arguments):
    done = subprocess.run([sys.executable, EXAMPLES / name, *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def figures(pattern, text):
    return [float(figure) for figure in re.search(pattern, text).groups()]


@pytest.mark.slow
def test_sentence_search_ranks_by_meaning_and_keeps_close_to_float32(tmp_path):
    pytest.importorskip("tokenizers")
    sentences = ["The train leaves at noon.", "Knead the dough, then let it rise.", "Owls hunt at night."]
    (path := tmp_path / "sentences.txt").write_text("\r\n".join(sentences), "utf-8-sig")
    text = output_of("sentence_search.py", "how is bread made?", "--sentences", path)
    assert text.splitlines()[2].endswith(sentences[1])
    assert min(figures(r"([\d.]+) in the batch, ([\d.]+) alone", text)) >= 0.99


@pytest.mark.slow
def test_classify_image_sees_the_portrait_in_both_dtypes():
    pytest.importorskip("safetensors")
    text = output_of("classify_image.py")
    assert re.search("bow tie|suit|military uniform", text.splitlines()[1])
    assert figures(r"correlation of (\d\.\d+)", text)[0] >= 0.98


@pytest.mark.slow
def test_filter_volume_halves_the_noise_and_saves_a_picture(tmp_path):
    text = output_of("filter_volume.py", "--picture", tmp_path / "slices.png")
    before, after = figures(r"from (\d\.\d+) to (\d\.\d+)", text)
    assert after < before / 2
    assert (tmp_path / "slices.png").read_bytes().startswith(b"\x89PNG")
