"""Images, PDFs and inputs stay within the limits of the API and of the model's context."""

import base64
import io
import struct
import zlib

import pytest
from PIL import Image
from pypdf import PdfReader

from gitflow_zoo.agents.media import build_media_part
from gitflow_zoo.agents.prompt_files import PromptFiles
from gitflow_zoo.spec.agent_config import Agent
from tests.fakes.messages_api import extract_request_text
from tests.support.media_files import build_image, build_pdf
from tests.support.tool_driver import ToolDriver

ZIP_BYTES = b"PK\3\4\0\0"


def decode_image(part):
    return Image.open(io.BytesIO(base64.b64decode(part.base64_data)))


def extract_page_texts(part):
    reader = PdfReader(io.BytesIO(base64.b64decode(part.base64_data)))
    assert not reader.is_encrypted
    return [page.extract_text() for page in reader.pages]


def extract_attachments(request):
    blocks = request["messages"][0]["content"]
    return [(block["type"], base64.b64decode(block["source"]["data"])) for block in blocks if "source" in block]


def build_decompression_bomb():
    """Return a small PNG whose header declares 50,000 pixels a side."""
    data = build_image()
    header = b"IHDR" + struct.pack(">II", 50_000, 50_000) + data[24:29]
    return data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:]


@pytest.mark.parametrize(
    ("image_format", "mode"),
    [("PNG", "RGBA"), ("PNG", "1"), ("PNG", "I;16"), ("GIF", "P"), ("JPEG", "CMYK"), ("WEBP", "RGBA")],
)
def test_large_image_is_scaled(job_factory, image_format, mode):
    driver = ToolDriver(job_factory, {"a": build_image((9000, 90), image_format, mode)})
    [part] = driver.call_tool("read_file", path="a").content
    assert (decode_image(part).size, decode_image(part).get_format_mimetype()) == ((2000, 20), part.media_type)


def test_image_with_many_bytes_is_compressed():
    part = build_media_part("image/png", build_image((1900, 1900), is_noise=True))
    assert part.media_type == "image/jpeg" and len(part.base64_data) <= 2_000_000


def test_scaled_photo_keeps_orientation():
    exif = Image.Exif()
    exif[0x0112] = 6
    assert decode_image(build_media_part("image/jpeg", build_image((4000, 40), "JPEG", exif=exif))).size == (20, 2000)


def test_mislabelled_image_gets_type_of_its_content():
    assert build_media_part("image/png", build_image(image_format="JPEG")).media_type == "image/jpeg"


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [
        (build_decompression_bomb(), "50000 x 50000 pixels"),
        (build_image((99, 99), is_noise=True)[:999], "truncated"),
        (b"\x89PNG\r\n\x1a\n" + bytes(20), "not a valid PNG"),
        (b"%PDF-1.7 torn", "cannot be parsed"),
        (build_pdf(1, password="secret"), "no password"),
        (ZIP_BYTES, "application/zip"),
    ],
    ids=["bomb", "truncated", "corrupt", "pdf", "password", "zip"],
)
def test_unreadable_file_is_tool_error_and_fails_only_declared_input(
    job_factory, agent_runner, content, expected_message
):
    files = {"data/a": content, "data/b": "readable"}
    assert expected_message in ToolDriver(job_factory, files).get_error("read_file", path="data/a")
    for fields in {"inputs": {"a": "data/a"}}, {"file_params": {"a": "data/a"}}:
        attempt = agent_runner([], **fields)
        assert (attempt.outcome.status, attempt.requests) == ("failed", [])
        assert "data/a" in attempt.outcome.reason and expected_message in attempt.outcome.reason
    for fields in (
        {"inputs": {"a": "data/"}, "stage": {"requires": ()}},
        {"inputs": {"a": ["data/a", "data/b"]}, "stage": {"requires": ("shell",)}},
    ):
        prompt = extract_request_text(agent_runner([], **fields).requests[0])
        assert "readable" in prompt and "data/a is not shown here" in prompt


@pytest.mark.parametrize("content", [build_pdf(1, has_text=False), b"long\n" * 60_000], ids=["scan", "long"])
def test_input_that_needs_missing_capability_fails(agent_runner, content):
    job_fields = {"inputs": {"given": "given.doc"}, "existing_files": {"given.doc": content}}
    attempt = agent_runner(
        [], agent={"model": "small", "context_window": 200_000}, stage={"requires": ()}, **job_fields
    )
    assert (attempt.outcome.status, "given.doc" in attempt.outcome.reason, attempt.requests) == ("failed", True, [])


@pytest.mark.parametrize(
    ("text", "encoding"), [("name,city\nRené,Orléans\n", "cp1252"), ("姓名,城市\n张三,北京\n", "gbk")]
)
def test_input_in_legacy_encoding_reaches_model(agent_runner, text, encoding):
    files = {"a.csv": text.replace("\n", "\r\n").encode(encoding)}
    assert text in extract_request_text(agent_runner([], inputs={"a": "a.csv"}, existing_files=files).requests[0])


def test_small_pdfs_and_images_are_attached_unchanged(agent_runner):
    files = {"report": build_pdf(2), "chart.bin": build_image()}
    attempt = agent_runner([], file_params={"report": "report"}, inputs={"chart": "chart.bin"}, existing_files=files)
    assert extract_attachments(attempt.requests[0]) == [("document", files["report"]), ("image", files["chart.bin"])]


def test_long_pdf_is_read_by_pages(job_factory, agent_runner):
    driver = ToolDriver(job_factory, {"r.pdf": build_pdf(25)})
    _, part = driver.call_tool("read_file", path="r.pdf", start=24, count=9).content
    assert extract_page_texts(part) == ["Page 24", "Page 25"]
    assert extract_attachments(agent_runner([], inputs={"r": "r.pdf"}).requests[0]) == []


def test_pdf_with_empty_password_is_decrypted(job_factory):
    _, part = ToolDriver(job_factory, {"r.pdf": build_pdf(1, password="")}).call_tool("read_file", path="r.pdf").content
    assert extract_page_texts(part) == ["Page 1"]


def test_pdf_with_many_bytes_is_split_and_then_read_as_text(job_factory):
    driver = ToolDriver(job_factory, {"r.pdf": build_pdf(4, padding_bytes=4_000_000)})
    heading, part = driver.call_tool("read_file", path="r.pdf").content
    assert (heading.text, extract_page_texts(part)) == ("Pages 1 to 2 of 4:", ["Page 1", "Page 2"])
    assert driver.get_text("read_file", path="r.pdf", start=3, count=1) == "The text of pages 3 to 3 of 4:\nPage 3"


def test_attachments_of_one_conversation_are_limited(job_factory):
    driver = ToolDriver(job_factory, {"a.png": build_image()})
    assert not any(driver.call_tool("read_file", path="a.png").is_error for _ in range(60))
    assert "limit of images" in driver.get_error("read_file", path="a.png")


def test_non_claude_model_gets_pdf_as_text(job_factory, agent_runner):
    driver = ToolDriver(job_factory, {"r.pdf": build_pdf(2)}, model="small")
    assert driver.get_text("read_file", path="r.pdf").endswith("Page 1\n\nPage 2")
    attempt = agent_runner([], agent={"model": "small"}, inputs={"r": "r.pdf"})
    assert "Page 2" in extract_request_text(attempt.requests[0])


@pytest.mark.parametrize(("context_tokens", "expected_count"), [(8000, 4), (200_000, 100), (1_000_000, 150)])
def test_inline_text_scales_with_context(job_factory, context_tokens, expected_count):
    job = job_factory(agent=Agent(name="a"), existing_files={f"in/{number}": "x" * 1000 for number in range(150)})
    prompt = "".join(PromptFiles(job, context_tokens).render_paths(["in/"]))
    assert prompt.count("x" * 1000) == expected_count
    assert len(prompt) / 3 < context_tokens / 4


def test_attachments_count_against_context(job_factory):
    job = job_factory(agent=Agent(name="a"), existing_files={"a.png": build_image()})
    assert next(PromptFiles(job, 8000).render_paths(["a.png"])).endswith("Read what you need.")


@pytest.mark.parametrize(("capabilities", "expected_count"), [(("file_read",), 0), ((), 1)])
def test_first_message_leaves_room_for_attachments_of_read_file(agent_runner, capabilities, expected_count):
    files = {"r.pdf": build_pdf(1, padding_bytes=7_000_000)}
    attempt = agent_runner([], inputs={"r": "r.pdf"}, existing_files=files, stage={"requires": capabilities})
    assert len(extract_attachments(attempt.requests[0])) == expected_count
